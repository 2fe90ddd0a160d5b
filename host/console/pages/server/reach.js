// A stdio server's sandbox, and what it has reached.

/** @import { Reach, Sandbox, Server } from "../../lib/types.js" */
import { label } from "../../lib/format.js";
import { card, code, empty, muted } from "../../ui/blocks.js";
import { table } from "../../ui/table.js";
import { relativeTime } from "../../ui/time.js";

/** @param {Sandbox} sandbox */
export function sandboxSummary({ level, declared, note }) {
  const summary = level === "none" ? "None" : `${declared ? "Declared" : "Default"}, by ${level}`;
  return note ? `${summary}: ${note}` : summary;
}

/**
 * @param {Server} server
 * @param {Reach} reach
 */
export function reachCards(server, { hosts, refusals }) {
  const confine = muted([
    "To allow it no more, run ",
    code(`callgate server confine ${server.name}`),
  ]);
  return [
    card(
      "Hosts contacted",
      hosts.length === 0
        ? empty("None so far", "Each host that it connects to is listed here.")
        : table(
            [
              ["Host", ({ host }) => code(host), "prose"],
              ["First", ({ first_at }) => relativeTime(first_at)],
              ["Last", ({ last_at }) => relativeTime(last_at)],
            ],
            hosts,
          ),
      !server.sandbox?.declared && confine,
    ),
    refusals.length > 0 &&
      card(
        "Refused by its sandbox",
        table(
          [
            ["Attempt", ({ attempt }) => label(attempt)],
            ["Target", ({ target }) => code(target), "prose"],
            [
              "To grant it",
              ({ grant }) => (grant ? code(grant) : muted("It cannot be granted")),
              "prose",
            ],
            ["Last", ({ last_at }) => relativeTime(last_at)],
          ],
          refusals.toReversed(),
        ),
      ),
  ];
}
