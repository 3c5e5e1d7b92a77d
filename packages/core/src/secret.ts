import { readFileSync } from 'node:fs';
import { parseEnv } from 'node:util';
import { PipelineError, systemCodeOf } from './errors.js';

const MOUNTED_SECRETS = '/run/secrets';
/** Hiding a shorter value would garble every message that has the same letters, and so give it away. */
const SHORTEST_HIDDEN = 4;

/** The name of each secret read so far, by each form in which its value may turn up. */
const known = new Map<string, string>();

function readOptional(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (systemCodeOf(error) === 'ENOENT') return undefined;
    throw new PipelineError('INVALID_OPTION', `secret() cannot read ${path} (${systemCodeOf(error)}). Make it a file that this process may read.`, { cause: error });
  }
}

function lookUp(name: string): string | undefined {
  const file = process.env[`${name}_FILE`];
  const mounted = (path: string): string | undefined => readOptional(path)?.replace(/\r?\n$/, '');
  const dotEnv = (): string | undefined => (parseEnv((readOptional('.env') ?? '').replace(/^\uFEFF/, '')) as NodeJS.Dict<string>)[name];
  return process.env[name] || (file ? mounted(file) : dotEnv() || mounted(`${MOUNTED_SECRETS}/${name}`));
}

/**
 * A secret's value: the environment variable `name`, the file that `<name>_FILE` names, a line of `.env`, or
 * `/run/secrets/<name>`. From then on Millrace keeps the value out of its logs, traces and errors.
 */
export function secret(name: string): string {
  if (typeof name !== 'string' || !/^\w[\w.-]*$/.test(name)) throw new PipelineError('INVALID_OPTION', "secret() takes the name of a secret, such as 'API_TOKEN', and not its value.");
  const value = lookUp(name);
  if (!value) {
    const file = process.env[`${name}_FILE`];
    const cure = file
      ? `${name}_FILE names ${file}, which is missing or empty.`
      : `Set the environment variable ${name}, add ${name}=… to .env, set ${name}_FILE to a file that holds it, or mount it at ${MOUNTED_SECRETS}/${name}.`;
    throw new PipelineError('INVALID_OPTION', `The secret ${name} is not set. ${cure}`);
  }
  const password = URL.canParse(value) ? new URL(value).password : '';
  for (const part of [value, password]) {
    const forms = [part, encodeURIComponent(part), JSON.stringify(part).slice(1, -1), Buffer.from(part).toString('base64')];
    if (part.length >= SHORTEST_HIDDEN) for (const form of forms) known.set(form, name);
  }
  return value;
}

/** The text with each secret's value replaced by its name. */
export function redact(text: string): string {
  return [...known].sort(([a], [b]) => b.length - a.length).reduce((result, [value, name]) => result.replaceAll(value, `[secret ${name}]`), text);
}

/** Redacts, in place, an error and what it holds: Node prints all of that for an uncaught one. */
export function redactDeep(value: unknown, visited: Set<unknown> = new Set(), depth: number = 0): void {
  if (known.size === 0 || typeof value !== 'object' || value === null || ArrayBuffer.isView(value) || depth > 8 || visited.size === visited.add(value).size) return;
  for (const key of Object.getOwnPropertyNames(value)) {
    const member: unknown = key === 'stack' ? (value as Error).stack : Object.getOwnPropertyDescriptor(value, key)?.value;
    if (typeof member === 'string' && redact(member) !== member) Reflect.set(value, key, redact(member));
    // Anything else may be a live object that the program still uses, such as a client and its credentials.
    else if (member instanceof Error || (key === 'errors' && Array.isArray(member))) redactDeep(member, visited, depth + 1);
  }
}
