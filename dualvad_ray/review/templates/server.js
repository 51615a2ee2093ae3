// Requests to the server. All HTML that it sends has been escaped there.
const $ = id => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const UNREACHABLE = "The server does not answer. Check that dualvad is still running";
const sentence = text => `${text}.`.replace(/^(the|this|a|it|there|cannot|write|someone) /, word => word[0].toUpperCase() + word.slice(1));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const query = values => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
const spanOf = ({ video, start, end, peak_time, id }) => ({ video, start, end, peak_time, id });

// An error has a `status` if the server has answered.
async function request(route, options = {}) {
  const key = sessionStorage.getItem("key") ?? localStorage.getItem("key"), headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const reply = await fetch(`api/${route}`, { ...options, headers, cache: "no-store" }).catch(error => {
    throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && !$("sign-in").open) {
    $("wrong-key").hidden = !key;
    $("sign-in").showModal();
  }
  const { detail } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The server answered with status ${reply.status}. Look at its log`), { status: reply.status });
}

const posting = values => ({ method: "POST", body: JSON.stringify(values) });
const get = async (route, values = {}, signal) => (await request(`${route}?${query(values)}`, { signal })).json();
const post = async (route, values, options) => (await request(route, { ...posting(values), ...options })).json();

// Run a long task, and show in `place` how far it has got, with a button that cancels it.
async function runTask(place, route, options = {}) {
  const cancelling = new AbortController(), signal = cancelling.signal, card = element("div", { className: "card task" });
  const [words, bar] = [element("span", { textContent: "Working…", role: "status" }), element("progress")];
  options.signal?.addEventListener("abort", () => cancelling.abort());
  card.append(words, element("button", { type: "button", textContent: "Cancel", onclick: () => cancelling.abort() }), bar);
  place.replaceChildren(card);
  try {
    const reader = (await request(route, { ...options, signal })).body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", piece; !(piece = await reader.read()).done;) {
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop();
      for (const news of lines.filter(Boolean).map(line => JSON.parse(line))) {
        if (news.detail) throw new Error(news.detail);
        if ("result" in news) return news.result;
        if (news.answer || news.words) words.textContent = `${news.answer || news.words}…`;
        news.total > 1 ? Object.assign(bar, { max: news.total, value: news.done }) : bar.removeAttribute("value");
      }
    }
    throw new Error(UNREACHABLE);
  } catch (error) {
    throw signal.aborted ? signal.reason : error instanceof TypeError ? new Error(UNREACHABLE) : error;
  } finally {
    card.remove();
  }
}
const wasCancelled = error => error.name === "AbortError";
const warning = text => element("p", { className: "card warning", textContent: sentence(text) });

// A problem stays until whatever it is about works again.
const problems = new Map();
function setProblem(about, text) {
  text ? problems.set(about, sentence(text)) : problems.delete(about);
  $("problem").textContent = [...new Set(problems.values())].join(" ");
  $("problem").hidden = !problems.size;
}

let toastTimer;
function toast(words, canUndo = false) {
  $("toast").firstChild.textContent = words;
  $("toast").lastChild.hidden = !canUndo;
  $("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { $("toast").hidden = true; }, 4000);
}

// Gives a signal for each new request of one kind, and calls off the one before.
function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    return (controller = new AbortController()).signal;
  };
}
