// Requests to the server. All HTML that it sends has been escaped there.
const $ = id => document.getElementById(id);
const UNREACHABLE = "The server does not answer. Check that dualvad review is still running";
const sentence = text => `${text}.`.replace(/^(the|this|a|it|there|cannot|write) /, word => word[0].toUpperCase() + word.slice(1));
const query = values => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
const spanOf = ({ video, start, end, peak_time, id }) => ({ video, start, end, peak_time, id });

async function request(route, options = {}) {
  const key = sessionStorage.getItem("key"), headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const reply = await fetch(`api/${route}`, { ...options, headers }).catch(error => {
    throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && !$("sign-in").open) {
    $("wrong-key").hidden = !key;
    $("sign-in").showModal();
  }
  const { detail } = await reply.json().catch(() => ({}));
  throw new Error(detail ?? `The server answered with status ${reply.status}. Look at its log`);
}

const get = async (route, values = {}, signal) => (await request(`${route}?${query(values)}`, { signal })).json();
const post = async (route, values) => (await request(route, { method: "POST", body: JSON.stringify(values), keepalive: true })).json();

// A problem stays until whatever it is about works again.
const problems = new Map();
function setProblem(about, text) {
  text ? problems.set(about, sentence(text)) : problems.delete(about);
  $("problem").textContent = [...new Set(problems.values())].join(" ");
  $("problem").hidden = !problems.size;
}

// Gives a signal for each new request of one kind, and calls off the one before.
function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    return (controller = new AbortController()).signal;
  };
}
