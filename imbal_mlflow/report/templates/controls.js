// Shows the texts that Python worked out for each step of the controls. No statistic is computed here.
const values = JSON.parse(document.getElementById("values").textContent);
const all = (selector) => [...document.querySelectorAll(selector)];
const sliders = all("input.prevalence");
const threshold = document.getElementById("threshold");
const retune = document.getElementById("retune");

function fill(cell, [value, range]) {
  cell.querySelector("span").textContent = value;
  cell.querySelector("small").textContent = range;
}

function label(slider, text) {
  slider.setAttribute("aria-valuetext", text);
  slider.closest("label").querySelector("output").value = text;
}

function showOne(one, at) {
  const step = Number(threshold.value);
  label(threshold, one.thresholds[step]);
  for (const row of all("#outcomes tbody tr")) {
    const [chosen, nothing] = row.querySelectorAll("td");
    fill(chosen, one.cells[step][row.dataset.outcome][at]);
    fill(nothing, one.nothing[row.dataset.outcome][at]);
  }
  for (const each of all(".own")) each.hidden = step !== one.own;
  for (const each of all("#threshold-command")) each.textContent = one.commands[step];
  document.getElementById("unresolved").hidden = !one.unresolved[step][at];
  document.getElementById("false-alarms").textContent = one.false_alarms[step];
}

function showAll(runs, at) {
  all("#projected tbody tr").forEach((row, number) => {
    row.classList.toggle("marked", runs.marked[at].includes(number));
    const columns = (retune.checked ? runs.retuned : runs.stored)[number];
    for (const cell of row.querySelectorAll("[data-metric]")) fill(cell, columns[cell.dataset.metric][at]);
  });
}

function show(event) {
  const at = Number((sliders.includes(event?.target) ? event.target : sliders[0]).value);
  for (const slider of sliders) {
    slider.value = at;
    label(slider, values.prevalences[at]);
  }
  if (values.one) showOne(values.one, at);
  if (values.all) showAll(values.all, at);
}

for (const control of all("input")) {
  control.disabled = false;
  control.addEventListener("input", show);
}
// After Back, a browser restores the controls later than it runs this script.
addEventListener("pageshow", () => setTimeout(show));
show();
