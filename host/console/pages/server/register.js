/** @import { Reload } from "../../lib/types.js" */
import { address } from "../../lib/address.js";
import { send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { typedObject } from "../../lib/json.js";
import { code } from "../../ui/blocks.js";
import { reloadingOnConflict } from "../../ui/changes.js";
import { openDialog } from "../../ui/dialog.js";
import { field, input, select, textArea } from "../../ui/forms.js";

/** @param {Reload} reload */
export function openRegistration(reload) {
  const name = input({ required: true, placeholder: "github" });
  const endpoint = input({
    required: true,
    inputmode: "url",
    placeholder: "https://mcp.example.com/mcp",
  });
  const mode = select({
    none: "None",
    bearer: "Bearer token",
    basic: "User name and password",
    headers: "Headers",
    oauth: "OAuth",
  });
  const token = input({ type: "password", required: true });
  const username = input({ required: true });
  const password = input({ type: "password", required: true });
  const headers = textArea({ required: true, placeholder: '{ "X-Api-Key": "…" }' });
  const sealed = "It is stored sealed, and never shown again.";
  const kinds = new Map(
    Object.entries({
      bearer: { fields: [field("Token", token, sealed)], read: () => ({ token: token.value }) },
      basic: {
        fields: [field("User name", username), field("Password", password, sealed)],
        read: () => ({ username: username.value, password: password.value }),
      },
      headers: {
        fields: [field("Headers, as JSON", headers, sealed)],
        read: () => typedObject(headers.value, "The headers"),
      },
      oauth: {
        fields: [h("p", "hint", "Afterwards, run ", code("callgate server login NAME"), ".")],
        read: () => undefined,
      },
    }),
  );
  const credentials = h("div", "stack");
  mode.addEventListener("change", () => fill(credentials, kinds.get(mode.value)?.fields));

  async function run() {
    const registering = send("POST", "mcp_servers", {
      name: name.value.trim(),
      endpoint: endpoint.value.trim(),
      auth_mode: mode.value,
      auth_json: kinds.get(mode.value)?.read(),
    });
    const server = await reloadingOnConflict(registering, reload);
    location.hash = address("servers", server.name);
  }

  const fields = [
    field("Name", name, "Rules name its tools by it, so it cannot change later."),
    field(
      "Endpoint",
      endpoint,
      "A server that runs as a command can come only from the config file.",
    ),
    field("Authentication", mode),
    credentials,
  ];
  openDialog("Register a server", fields, { text: "Register", run });
}
