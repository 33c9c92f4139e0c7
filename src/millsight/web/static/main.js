// Loads the session, and shows the page that the address names.
import { getJson, RequestError, sendRequest, session } from "./api.js";
import { showCommissionPage } from "./commission/page.js";
import { closeDialog, createEmptyState, setChildren, tags } from "./dom.js";
import { createAction, showError } from "./feedback.js";
import { capitalize } from "./format.js";
import { showCoilPage } from "./pages/coil.js";
import { showCoilSearchPage } from "./pages/coil_search.js";
import { showInspectPage } from "./pages/inspect.js";
import { showLivePage } from "./pages/live.js";
import { showModelsPage } from "./pages/models.js";
import { showPartsPage } from "./pages/parts.js";
import { showReportsPage } from "./pages/reports.js";
import { showSignInPage } from "./pages/sign_in.js";
import { showSystemPage } from "./pages/system.js";
import { getClassStyle } from "./report_drawing.js";
import { showReviewPage } from "./review/page.js";

const { button, div } = tags;
// Each takes its root element, the address's query, and a signal that aborts when the page is left.
const PAGES = new Map(Object.entries({
  inspect: showInspectPage,
  live: showLivePage,
  coils: (root, query, signal) => (query.coil ? showCoilPage : showCoilSearchPage)(root, query, signal),
  parts: showPartsPage,
  reports: showReportsPage,
  review: showReviewPage,
  models: showModelsPage,
  commission: showCommissionPage,
  system: showSystemPage,
  "sign-in": showSignInPage,
}));
const mainElement = document.getElementById("page");
let pageController = new AbortController();

async function showCurrentPage() {
  pageController.abort();
  pageController = new AbortController();
  const [requestedName, query] = location.hash.slice(1).split("?");
  const name = PAGES.has(requestedName) ? requestedName : "inspect";
  for (const link of document.querySelector("header nav").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  document.body.dataset.page = name;
  document.title = `${capitalize(name)} - Millsight`;
  closeDialog();
  // Each visit has its own root, so a late response cannot draw on the next page.
  const root = div();
  setChildren(mainElement, root);
  try {
    await PAGES.get(name)(root, Object.fromEntries(new URLSearchParams(query)), pageController.signal);
  } catch (error) {
    setChildren(root, createEmptyState("This page cannot be shown", error.message, " ", button({ onclick: showCurrentPage }, "Retry")));
    if (!(error instanceof RequestError)) reportError(error);
  }
}

function showAccount() {
  const signOut = createAction("Not signed out", async () => {
    await sendRequest("DELETE", "/session");
    location.reload();
  });
  setChildren(document.getElementById("account"), session.authenticated
    ? [`${session.name}, ${session.role}`, button({ onclick: signOut }, "Sign out")]
    : button({ onclick: () => { location.hash = "#sign-in"; } }, "Sign in"));
}

async function startApplication() {
  Object.assign(session, await getJson("/session"));
  if (!session.name) return showSignInPage(mainElement, {});
  showAccount();
  // Hues are assigned in order of first use, so this gives a class the same one on every visit.
  for (const label of await getJson("/classes")) getClassStyle(label);
  addEventListener("hashchange", showCurrentPage);
  await showCurrentPage();
}

addEventListener("unhandledrejection", (event) => {
  showError("unhandled", event.reason.message);
  if (event.reason instanceof RequestError) event.preventDefault();
});
startApplication();
