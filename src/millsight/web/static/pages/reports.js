// Reports: the shift report, and one coil's certificate and cut plan.
import { buildUrl, encodeQuery, getJson, RequestError } from "../api.js";
import { createField, createLinkButton, createNotice, createSelect, setChildren, tags } from "../dom.js";
import { createAction, createForm } from "../feedback.js";
import { showCoilDocumentsPage } from "./coil_documents.js";

const { button, datalist, details, div, input, option, summary } = tags;
const INTERVALS = [["", "automatic"], "shift", "day", "week", "month", "year"];
const CALENDAR_KEY = "millsight.calendar";

/** The shifts and time zone that this browser last used. Without them, the station's apply. */
const loadCalendar = () => JSON.parse(localStorage.getItem(CALENDAR_KEY) ?? "{}");

function createCoilLookup() {
  const openCoil = createAction("Not opened", async ({ name }) => {
    const { items: coils } = await getJson("/coils", { text: name, limit: 1000 });
    const coil = coils.find((item) => [item.name, item.key].includes(name.trim())) ?? (coils.length === 1 && coils[0]);
    if (!coil) throw new RequestError(`no coil is called ${name}`, 404);
    location.hash = `#reports?coil=${coil.id}`;
  });
  return createForm({ class: "panel filters" }, openCoil,
    createField("Certificate and cut plan of coil", input({ name: "name", type: "search", required: true, maxlength: 200 })),
    button({}, "Open"));
}

/** The station renders the report from the offline page's template, which escapes users' text. */
async function loadReport(filter) {
  try {
    const { html } = await getJson("/reports/shift-fragment", filter);
    return new DOMParser().parseFromString(html, "text/html").body.firstElementChild;
  } catch (error) {
    if (error.status !== 422) throw error;
    return createNotice(`No report: ${error.message}`);
  }
}

async function showShiftReportPage(root, query) {
  const filter = { ...loadCalendar(), ...query };
  const [classNames, report] = await Promise.all([getJson("/classes"), loadReport(filter)]);
  const submit = createAction("Not shown", async (values) => {
    localStorage.setItem(CALENDAR_KEY, JSON.stringify({ shifts: values.shifts, timezone: values.timezone }));
    const hash = `#reports?${encodeQuery(values)}`;
    if (hash === location.hash) await showShiftReportPage(root, values);
    else location.hash = hash;
  });
  const createInput = (title, name, attributes) => createField(title, input({ name, value: filter[name], maxlength: 200, ...attributes }));
  setChildren(root, createCoilLookup(),
    createForm({ class: "panel" }, submit,
      div({ class: "filters" },
        createInput("From", "since", { type: "date" }),
        createInput("To", "until", { type: "date" }),
        createField("By", createSelect({ name: "interval" }, INTERVALS, filter.interval)),
        createInput("Line", "line", { size: 10 }),
        createInput("Product", "product", { size: 10 }),
        createInput("Class", "label", { size: 10, list: "report-classes" }),
        button({ class: "primary" }, "Show"),
        createLinkButton("Export XLSX", buildUrl("/reports/shift.xlsx", filter)),
        createLinkButton("Export page", buildUrl("/reports/shift.html", filter))),
      datalist({ id: "report-classes" }, classNames.map((value) => option({ value }))),
      details({ open: Boolean(filter.shifts || filter.timezone) }, summary({}, "Shifts and time zone"), div({ class: "filters" },
        createInput("Shifts, such as Day=07:00,Night=19:00", "shifts", { size: 34, placeholder: "the station's" }),
        createInput("Time zone, such as Europe/Berlin", "timezone", { placeholder: "the station's" })))),
    report);
}

export async function showReportsPage(root, query) {
  await (query.coil ? showCoilDocumentsPage : showShiftReportPage)(root, query);
}
