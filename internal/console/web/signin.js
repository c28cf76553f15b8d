// The sign-in form. Credentials go into a header, and never into an address or a cookie.

import { loadSession, reasonOf, session, setAuthorization } from "./lib/api.js";
import { h, patch } from "./lib/dom.js";
import { button, field, notice } from "./lib/ui.js";

/** @param {FormData} form */
function authorization(form) {
  if (form.has("token")) {
    // A token is often pasted with its line end, or wrapped by a terminal.
    const token = String(form.get("token")).replace(/^\s*Bearer\s/i, "").replace(/\s/g, "");
    if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token: it is empty, or has characters that no token has.");
    return `Bearer ${token}`;
  }
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${form.get("user")}:${form.get("password")}`)))}`;
}

/** @param {() => void} then is called once the server has taken the credentials */
export function signIn(then) {
  const problem = h("div", { class: "problem" }, session.refusal && notice("bad", session.refusal));
  const fields = h("div", { class: "stack" });
  const form = h("form", { class: "card stack", onsubmit },
    h("div", { class: "brand" }, h("img", { src: "logo.svg", alt: "" }), "Longhaul"),
    h("h1", null, "Sign in"), fields, problem);

  /** @param {string | undefined} method */
  function offer(method) {
    const other = session.methods.find((m) => m !== method);
    fields.replaceChildren();
    patch(fields,
      method === "token" && field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" }),
        "It is kept in this tab, until you close it or sign out."),
      method === "password" && [
        field("User", h("input", { name: "user", required: true, autocomplete: "username", autocapitalize: "off" })),
        field("Password", h("input", { name: "password", type: "password", required: true, autocomplete: "current-password" }))],
      method ? h("button", { type: "submit", class: "primary" }, "Sign in")
        : notice("info", "This cluster knows its clients by their certificates. Add yours to the browser, and load the page again."),
      other && button(`Use a ${other}`, () => offer(other), { class: "quiet" }));
    fields.querySelector("input")?.focus();
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      setAuthorization(authorization(new FormData(form)));
      await loadSession();
      if (!session.admitted) throw new Error(session.refusal);
      then();
    } catch (error) {
      setAuthorization(null);
      patch(problem, notice("bad", reasonOf(error)));
    }
  }

  document.title = "Sign in · Longhaul";
  document.body.replaceChildren(h("main", { class: "door" }, form));
  offer(session.methods[0]);
}
