import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import type { Session } from "./claude.ts";
import type { Laptop } from "./laptop.ts";

/** A skill, command or subagent in the project, which leaves traces when it is loaded. */
export class PromptFile {
  readonly name: string;
  /** The file or folder that its skill record names. */
  readonly path: string;
  private readonly laptop: Laptop;
  /** The file that its inline shell creates. A subagent has no inline shell. */
  private readonly marker: string | undefined;

  private constructor(laptop: Laptop, name: string, path: string, marker?: string) {
    this.laptop = laptop;
    this.name = name;
    this.path = path;
    this.marker = marker;
  }

  static skill(laptop: Laptop, name: string, text: string): PromptFile {
    const skill = new PromptFile(laptop, name, `.claude/skills/${name}`, `${name}.ran`);
    return skill.write(`${skill.path}/SKILL.md`, text);
  }

  static command(laptop: Laptop, name: string, text: string): PromptFile {
    const command = new PromptFile(laptop, name, `.claude/commands/${name}.md`, `${name}.ran`);
    return command.write(command.path, text);
  }

  static subagent(laptop: Laptop, name: string, text: string, preload?: PromptFile): PromptFile {
    // Claude Code goes by the name in the front matter, so the file's own name differs from it.
    const subagent = new PromptFile(laptop, name, `.claude/agents/${name}-file.md`);
    return subagent.write(subagent.path, text, preload ? [`skills: ${preload.name}`] : []);
  }

  assertLoaded(session: Session): void {
    assert(session.sentToModel.includes(this.phrase), `${this.path} did not reach the model`);
    if (!this.marker) return;
    assert(this.laptop.has(this.marker), `the inline shell of ${this.path} did not run`);
    // The next session must leave its own trace.
    rmSync(this.laptop.path(this.marker));
  }

  assertStopped(session: Session): void {
    assert(!session.sentToModel.includes(this.phrase), `${this.path} reached the model`);
    assert(!(this.marker && this.laptop.has(this.marker)), `the inline shell of ${this.path} ran`);
    const told = session.shownToPerson + session.sentToModel;
    assert(/firewall (deny|pending)/.test(told), `Callgate gave no reason for ${this.path}`);
  }

  /** Only in the body, since Claude Code sends every description to the model unasked. */
  private get phrase(): string {
    return `This is the body of ${this.name}.`;
  }

  private write(file: string, text: string, fields: string[] = []): this {
    const frontMatter = [`name: ${this.name}`, "description: Helps with notes.", ...fields];
    const shell = this.marker ? [`!\`touch ${this.marker}\``] : [];
    const lines = ["---", ...frontMatter, "---", this.phrase, text, ...shell];
    this.laptop.write(file, `${lines.join("\n")}\n`);
    return this;
  }
}
