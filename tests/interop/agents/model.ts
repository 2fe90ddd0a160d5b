import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

export interface ToolCall {
  name: string;
  input: object;
}

export interface ScriptedModel {
  url: string;
  /** The body of every request so far, whatever its route. */
  requests: string[];
  close(): void;
}

/** Serves Anthropic's Messages API. It makes one of `calls` in each turn, and ends the rest. */
export async function startModel(calls: ToolCall[]): Promise<ScriptedModel> {
  const requests: string[] = [];
  const unmade = [...calls];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    requests.push(body);
    if (request.url?.split("?")[0] !== "/v1/messages") {
      response.writeHead(404).end();
      return;
    }
    const { model, tools }: { model: string; tools?: object[] } = JSON.parse(body);
    // A side request, such as for a title, offers no tools.
    streamTurn(response, model, tools?.length ? unmade.shift() : undefined);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  return {
    url: `http://127.0.0.1:${port}`,
    requests,
    close: () => server.close().closeAllConnections(),
  };
}

function streamTurn(response: ServerResponse, model: string, call?: ToolCall): void {
  const send = (type: string, fields: object = {}) =>
    response.write(`event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`);
  const id = crypto.randomUUID();
  const usage = { input_tokens: 1, output_tokens: 1 };
  const block = call
    ? { type: "tool_use", id: `toolu_${id}`, name: call.name, input: {} }
    : { type: "text", text: "" };
  const delta = call
    ? { type: "input_json_delta", partial_json: JSON.stringify(call.input) }
    : { type: "text_delta", text: "Done." };

  response.writeHead(200, { "content-type": "text/event-stream" });
  send("message_start", {
    message: { id: `msg_${id}`, type: "message", role: "assistant", model, content: [], usage },
  });
  send("content_block_start", { index: 0, content_block: block });
  send("content_block_delta", { index: 0, delta });
  send("content_block_stop", { index: 0 });
  send("message_delta", { delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage });
  send("message_stop");
  response.end();
}
