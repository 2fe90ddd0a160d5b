// Chromium, and tabs that note whatever the console must never do.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import type { TestContext } from "node:test";
import type axe from "axe-core";
import { type Browser, chromium, type Locator, type Page } from "playwright-core";
import { SUITE } from "../support/paths.ts";

const PROGRAMS = ["chromium", "chromium-browser", "google-chrome"];
const TIMEOUT_MS = 30_000;
const AXE = readFileSync(join(SUITE, "node_modules/axe-core/axe.min.js"), "utf8");

export async function launchBrowser(t: TestContext): Promise<Browser> {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const onPath = PROGRAMS.flatMap((name) => folders.map((folder) => join(folder, name)));
  const executablePath = process.env.CHROMIUM_BIN ?? onPath.find(existsSync);
  assert(executablePath, "put chromium on PATH, or name it in CHROMIUM_BIN");
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking"];
  const browser = await chromium.launch({ executablePath, args });
  t.after(() => browser.close());
  return browser;
}

/**
 * A tab with a cookie jar of its own. The test fails if it breaks the CSP, throws, opens a script
 * dialog or asks anything of another origin.
 */
export async function openTab(t: TestContext, browser: Browser, origin: string): Promise<Page> {
  const context = await browser.newContext({ baseURL: origin });
  context.setDefaultTimeout(TIMEOUT_MS);
  const page = await context.newPage();
  const faults: string[] = [];
  await page.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) =>
      reportError(new Error(`the CSP refused ${event.violatedDirective}: ${event.blockedURI}`)),
    ),
  );
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => {
    faults.push(`a script opened a dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== origin) faults.push(`a request to ${request.url()}`);
  });
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  return page;
}

/** Follows an address within the console, and waits until its page has replaced the last. */
export async function visit(page: Page, route: string): Promise<void> {
  await page.evaluate((hash) => {
    document.querySelector("main h1")?.remove();
    history.pushState(null, "", hash);
    dispatchEvent(new HashChangeEvent("hashchange"));
  }, `#/${route}`);
  await page.locator("main h1").waitFor();
}

export function button(scope: Page | Locator, name: string | RegExp): Locator {
  return scope.getByRole("button", { name, exact: true });
}

export function card(page: Page, title: string | RegExp): Locator {
  return page.locator(".card", { has: page.getByRole("heading", { name: title, exact: true }) });
}

/** Waits until the held call in view can be decided. */
export function armed(page: Page): Promise<void> {
  return page.getByRole("button", { name: "Approve once", disabled: false }).waitFor();
}

/** Waits for text to be in view. */
export function sees(scope: Page | Locator, text: string | RegExp): Promise<void> {
  return scope.getByText(text).first().waitFor();
}

/** The serious and critical faults that axe-core finds, in the light and the dark scheme. */
export async function accessibilityFaults(page: Page): Promise<string[]> {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(AXE);
  const faults = [];
  // Only colours differ between the schemes.
  const passes = { dark: ["color-contrast", "link-in-text-block"], light: undefined };
  for (const colorScheme of ["dark", "light"] as const) {
    await page.emulateMedia({ colorScheme });
    const violations = await page.evaluate(async (runOnly) => {
      const { run } = Reflect.get(window, "axe") as typeof axe;
      const options: axe.RunOptions = { resultTypes: ["violations"], preload: false };
      return (await run(document, runOnly ? { ...options, runOnly } : options)).violations;
    }, passes[colorScheme]);
    for (const { id, impact, nodes } of violations) {
      if (impact !== "serious" && impact !== "critical") continue;
      faults.push(...nodes.map((node) => `${colorScheme}, ${id}: ${node.html.slice(0, 200)}`));
    }
  }
  return faults;
}
