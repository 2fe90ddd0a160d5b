/** @import { Key, Page, Reload } from "../lib/types.js" */
import { getAll, route, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { label, typedList } from "../lib/format.js";
import { currentUser, ROLES } from "../lib/session.js";
import { button, copyButton } from "../ui/actions.js";
import { badge, stateBadge } from "../ui/badges.js";
import { pageHeader } from "../ui/blocks.js";
import { reloadingOnConflict } from "../ui/changes.js";
import { confirm, openDialog } from "../ui/dialog.js";
import { field, input, select } from "../ui/forms.js";
import { searchableTable } from "../ui/table.js";
import { relativeTime } from "../ui/time.js";
import { toast } from "../ui/toast.js";

/** @type {Page} */
export async function keysPage({ reload }) {
  /** @type {Key[]} */
  const keys = await getAll("keys");
  return [
    pageHeader("Keys", {
      lead: "Agents call tools with theirs. Members, Developers and Admins sign in with theirs.",
      actions: button("New key", () => openNewKey(reload), "primary"),
    }),
    searchableTable(
      [
        ["Key", (key) => key.name],
        ["State", keyBadge],
        ["Role", (key) => label(key.role)],
        ["Owner", (key) => key.owner],
        ["Groups", (key) => key.groups.join(", ")],
        ["Limited to", limits, "prose"],
        ["Expires", (key) => relativeTime(key.expires_at) ?? "Never"],
        [
          "Actions",
          (key) => !key.revoked && button("Revoke", () => askToRevoke(key, reload), "small"),
          "actions",
        ],
      ],
      keys,
      (key) => key.name,
    ),
  ];
}

/** @param {Key} key */
function keyBadge({ revoked, expires_at }) {
  if (revoked) return stateBadge("revoked");
  return expires_at && Date.parse(expires_at) <= Date.now()
    ? stateBadge("expired")
    : badge("good", "Active");
}

/**
 * Limits bind only an agent, whatever an older key of another role has on record.
 * @param {Key} key
 */
function limits({ role, servers, tools }) {
  return role === "agent" && [...(servers ?? []), ...(tools ?? [])].join(", ");
}

/**
 * @param {Key} key
 * @param {Reload} reload
 */
function askToRevoke({ name }, reload) {
  async function run() {
    await reloadingOnConflict(send("DELETE", route`keys/${name}`), reload);
    toast(`Revoked ${name}.`);
    await reload();
  }
  const consequence =
    name === currentUser()?.principal
      ? "You are signed in with this key, and will be signed out."
      : "It stops working at once.";
  confirm(`Revoke ${name}?`, `${consequence} This cannot be undone.`, {
    text: "Revoke",
    style: "danger",
    run,
  });
}

/** @param {Reload} reload */
function openNewKey(reload) {
  const name = input({ required: true, placeholder: "ci-bot" });
  const role = select(Object.fromEntries(ROLES.map((each) => [each, label(each)])));
  const [owner, groups] = [input(), input()];
  const [servers, tools] = [input({ placeholder: "All" }), input({ placeholder: "All" })];
  const lifetime = select({
    "": "Never",
    "1d": "In 1 day",
    "30d": "In 30 days",
    "90d": "In 90 days",
    "365d": "In a year",
  });
  const limit = (/** @type {HTMLInputElement} */ { value }) =>
    role.value === "agent" && value.trim() ? typedList(value) : undefined;
  const limitFields = h(
    "div",
    "pair",
    field("Only these servers", servers),
    field("Only these tools", tools),
  );
  const noLimits = h("p", "hint", "Only an Agent key can be limited to some servers or tools.");
  const limitSlot = h("div", {}, limitFields);
  role.addEventListener("change", () =>
    fill(limitSlot, role.value === "agent" ? limitFields : noLimits),
  );

  async function run() {
    const creating = send("POST", "keys", {
      name: name.value.trim(),
      role: role.value,
      owner: owner.value.trim() || undefined,
      groups: typedList(groups.value),
      servers: limit(servers),
      tools: limit(tools),
      expires_in: lifetime.value || undefined,
    });
    /** @type {Key} */
    const key = await reloadingOnConflict(creating, reload);
    await reload();
    const token = input({ readonly: true, class: "mono" }, key.token);
    openDialog(`Key ${key.name}`, [
      field("Token", token, "It is shown only this once."),
      copyButton("Copy", token),
    ]);
  }

  openDialog(
    "New key",
    [
      field("Name", name),
      h("div", "pair", field("Role", role), field("Expires", lifetime)),
      field("Owner", owner, "The person behind it, who cannot approve its calls."),
      field("Groups", groups, "With commas between them."),
      limitSlot,
    ],
    { text: "Create", run },
  );
}
