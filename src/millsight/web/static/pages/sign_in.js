import { postJson, session } from "../api.js";
import { createField, createHint, createNotice, setChildren, tags } from "../dom.js";
import { createAction, createForm } from "../feedback.js";

const { a, button, code, h2, input } = tags;

/** Says why `action`, such as "override this grade", is not offered. */
export function createSignInPrompt(action) {
  if (!session.authenticated) return createHint(a({ href: "#sign-in" }, "Sign in"), ` to ${action}.`);
  return session.role !== "editor" && createHint(`Only an editor can ${action}.`);
}

export function showSignInPage(root, query) {
  const signIn = createAction("Not signed in", async (credentials) => {
    await postJson("/session", credentials);
    if (location.hash.startsWith("#sign-in")) history.replaceState(null, "", "/");
    location.reload();
  });
  setChildren(root, createForm({ class: "panel sign-in" }, signIn,
    h2({}, "Sign in"),
    "expired" in query && createNotice("This link is not valid. Each start of the station prints a new one."),
    !session.sign_in && createHint(
      "Open the link that ", code({}, "millsight serve"), " printed, or sign in as a user from ", code({}, "millsight users add"), "."),
    createField("Name", input({ name: "name", required: true, autocomplete: "username" })),
    createField("Password", input({ name: "password", type: "password", required: true, autocomplete: "current-password" })),
    button({ class: "primary" }, "Sign in")));
  root.querySelector("input").focus();
}
