// Users' text goes in through textContent and attributes, never as markup.
const [coil, crops] = ["coil", "crops"].map((id) => JSON.parse(document.getElementById(id).textContent));
const hiddenLabels = new Set();

function renderCrop(defect) {
  const crop = crops[defect.id];
  if (!crop) return createElement("p", {}, "Its image is not in this report.");
  const area = toRectAttributes(crop);
  return createElement("svg", { class: "view", viewBox: Object.values(area).join(" ") },
    createElement("image", { ...area, href: `data:image/jpeg;base64,${crop[4]}` }),
    createElement("rect", { ...toRectAttributes(defect.box), style: "--hue: 50" }));
}

function showDefect(defect) {
  const along = `${Number(defect.along[0].toFixed(3))} ${coil.units.along}`;
  const across = `${Math.round(defect.across[0])} ${coil.units.across}`;
  const reasons = coil.reasons.filter((reason) => reason.defects.includes(defect.id));
  const lines = [
    `${defect.id}: ${defect.label}${defect.harmless ? " (harmless)" : ""}, score ${defect.score.toFixed(2)}`,
    `${defect.face} face, ${along} from the head, ${across} from the edge`,
    describeDefectSize(defect, coil),
    ...reasons.map((reason) => `${reason.grade}: ${reason.text}`),
  ];
  const paragraphs = lines.map((line) => createElement("p", {}, line));
  document.getElementById("selected-defect").replaceChildren(renderCrop(defect), ...paragraphs);
}

const map = createCoilMap(document.getElementById("map"), coil, {
  onSelect: showDefect,
  isVisible: (defect) => !hiddenLabels.has(defect.label),
});
for (const checkbox of document.querySelectorAll("#classes input")) {
  checkbox.style.accentColor = map.getColour(checkbox.value);
  checkbox.onchange = () => {
    if (checkbox.checked) hiddenLabels.delete(checkbox.value);
    else hiddenLabels.add(checkbox.value);
    map.update();
  };
}
// Each click on a reason's button shows the next of its defects.
for (const button of document.querySelectorAll("[data-reason]")) {
  const defectIds = coil.reasons[button.dataset.reason].defects;
  let index = -1;
  button.onclick = () => {
    index = (index + 1) % defectIds.length;
    map.selectDefect(defectIds[index]);
    if (defectIds.length > 1) button.textContent = `Show next (${index + 1} of ${defectIds.length})`;
  };
}
const firstDefectId = coil.reasons[0]?.defects[0] ?? coil.defects[0]?.id;
if (firstDefectId) map.selectDefect(firstDefectId);
