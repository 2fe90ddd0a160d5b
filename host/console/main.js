// Starts the console, and shows either the sign-in page or the page that the address names.

import { currentRoute, replaceAddress } from "./lib/address.js";
import { explain, onSessionEnded } from "./lib/api.js";
import {
  currentUser,
  forgetUser,
  resumeSession,
  signIn,
  takeWantedAddress,
} from "./lib/session.js";
import { signInPage } from "./pages/sign-in.js";
import { Shell } from "./shell.js";
import { ignoreRepeatedPresses } from "./ui/repeats.js";
import { keepTimesFresh } from "./ui/time.js";
import { toast } from "./ui/toast.js";

/** @type {Shell | null} */
let shell = null;

/** @param {string} [failure] */
async function showSignIn(failure) {
  shell?.close();
  shell = null;
  forgetUser();
  document.title = "Sign in · Callgate";
  document.body.replaceChildren(await signInPage(navigate, failure));
  document.querySelector("input")?.focus();
}

/** Spends a one-time link, or reports a failed sign-in. Neither stays in the address bar. */
async function finishSignIn() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const [link, failure] = [fragment.get("link"), fragment.get("failed")];
  if (location.hash.startsWith("#/") || (link ?? failure) === null) return;
  replaceAddress(takeWantedAddress());
  if (link === null) throw new Error(`Sign-in failed: ${failure}`);
  await signIn({ link });
  shell?.close();
  shell = null;
}

async function navigate() {
  let failure = await finishSignIn().catch(explain);
  if (!currentUser()) failure = (await resumeSession().catch(explain)) ?? failure;
  const user = currentUser();
  if (!user) return showSignIn(failure || undefined);
  if (failure) toast(`Still signed in as ${user.principal}. ${failure}`, "danger");
  shell ??= new Shell(user, showSignIn);
  await shell.show(currentRoute());
}

onSessionEnded(() => {
  if (shell) showSignIn("Your session has ended. Sign in again to go on.");
});
addEventListener("hashchange", navigate);
ignoreRepeatedPresses();
keepTimesFresh();
navigate();
