// The filters, and the line that shows which of them are in force.
const fields = $("filters").elements, MENUS = ["camera", "label", "verdict", "order"], ENDS = { since: "from", until: "to" };
let state = null;  // what the server last said about the run

// A date alone stands for its whole day, and a time alone for the last such time.
function filters() {
  const moments = Object.keys(ENDS).map(end => [end, `${fields[`${end}_date`].value} ${fields[`${end}_time`].value}`.trim()]);
  return Object.fromEntries([...MENUS.map(name => [name, fields[name].value]), ...moments]);
}

function setFilters(values) {
  for (const name of ["camera", "label"]) setOptions(fields[name], [...state?.[`${name}s`] ?? [], values[name]]);
  for (const name of MENUS) fields[name].value = values[name] ?? "";
  for (const end of Object.keys(ENDS)) {
    fields[`${end}_date`].value = values[end]?.match(/\d{4}-\d\d-\d\d/)?.[0] ?? "";
    fields[`${end}_time`].value = values[end]?.match(/\d\d:\d\d/)?.[0] ?? "";
  }
  showFiltersInForce();
}

function setOptions(select, values) {
  const value = select.value, wanted = [...new Set([...values, value])].filter(Boolean);
  if (wanted.join("\n") === [...select.options].slice(1).map(option => option.value).join("\n")) return;
  select.replaceChildren(select.options[0], ...wanted.map(each => new Option(each, each)));
  select.value = value;
}

function showFiltersInForce() {
  const inForce = Object.entries(filters()).filter(([name, value]) => value && name !== "order" && !(search && ["label", "verdict"].includes(name)));
  $("chips").replaceChildren(...inForce.map(([name, value]) => element("button", {
    textContent: `${name in ENDS ? `${ENDS[name]} ${value}` : fields[name].selectedOptions[0].text} ×`,
    title: "Remove this filter",
    onclick: () => changeFilters({ [name]: "" }),
  })));
}

function changeFilters(values) {
  setFilters({ ...filters(), ...values });
  applyFilters();
}

let appliedPeriod = "";
function applyFilters() {
  const period = `${filters().since} to ${filters().until}`;
  if (period !== appliedPeriod) shownPeriod = null;  // The timeline follows a new period.
  appliedPeriod = period;
  showFiltersInForce();
  remember();
  loadView();
  return loadList();
}

$("filters").onchange = ({ target }) => {
  if (target.matches("select")) target.blur();  // The next key is for the event, and not for this menu.
  if (target.type !== "date" || !target.value || target.value >= "1971") applyFilters();  // Its year is still being typed.
};
$("filters").onreset = () => setTimeout(applyFilters);
$("filters").onsubmit = event => event.preventDefault();
$("show-filters").onclick = () => { $("show-filters").ariaExpanded = document.body.classList.toggle("filtering"); };
for (const button of document.querySelectorAll("[data-period]")) button.onclick = () => changeFilters(state.periods[button.dataset.period]);
