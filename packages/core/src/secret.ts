import { readFileSync } from 'node:fs';
import { unescape } from 'node:querystring';
import { inspect, parseEnv } from 'node:util';
import { isError, PipelineError, systemErrorCode } from './errors.js';

const MOUNTED_SECRETS = '/run/secrets';
/** Hiding a shorter value would garble every message that has the same letters, and so give it away. */
const MIN_HIDDEN_LENGTH = 4;
/** A secret that was cut short is recognized if at least this much of its start is left. */
const MIN_PREFIX_LENGTH = 8;

/** The name of each secret read so far, by each form in which its value may turn up. */
const secretNames = new Map<string, string>();
/** Finds those forms, the longest first, and the marks that already stand for them. */
let secretPattern: RegExp | undefined;

const escapeRegExp = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
const redactionMark = (name: string): string => `[secret ${name}]`;

/**
 * Keeps a value out of logs, traces and errors. Connectors call it for each password, key and token that they are
 * given.
 */
export function hideSecret(name: string, value: string): void {
  const url = URL.canParse(value) ? new URL(value) : undefined;
  // A driver's error may quote a URL's password alone, or as a basic authorization header has it.
  const parts = url?.password
    ? [value, url.password, unescape(url.password), unescape(`${url.username}:${url.password}`)]
    : [value];
  for (const part of parts.filter(({ length }) => length >= MIN_HIDDEN_LENGTH)) {
    const formEncoded = new URLSearchParams({ '': part }).toString().slice(1);
    const forms = [
      part,
      encodeURIComponent(part),
      formEncoded,
      JSON.stringify(part).slice(1, -1),
      Buffer.from(part).toString('base64'),
    ];
    for (const form of forms) secretNames.set(form, name);
  }
  const texts = new Set([...secretNames].flatMap(([form, owner]) => [form, redactionMark(owner)]));
  if (texts.size === 0) return;
  const longestFirst = [...texts].sort((a, b) => b.length - a.length);
  secretPattern = new RegExp(longestFirst.map(escapeRegExp).join('|'), 'g');
}

/**
 * Whether a URL's password seems to hold an unescaped `/`, `?` or `#`. That ends the URL's authority early, and the
 * rest of the password would be taken for a host and a database.
 */
export function hasStrayPassword({ pathname, hash, username, searchParams, search }: URL): boolean {
  return `${pathname}${hash}`.includes('@') || (search.includes('@') && !username && !searchParams.has('user'));
}

function readOptional(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (systemErrorCode(error) === 'ENOENT') return undefined;
    throw new PipelineError(
      'INVALID_OPTION',
      `secret() cannot read ${path} (${systemErrorCode(error)}). Make it a file that this process may read.`,
      { cause: error },
    );
  }
}

function lookUp(name: string): string | undefined {
  const file = process.env[`${name}_FILE`];
  const mounted = (path: string): string | undefined => readOptional(path)?.replace(/\r?\n$/, '');
  const dotEnv = (): string | undefined =>
    (parseEnv((readOptional('.env') ?? '').replace(/^\uFEFF/, '')) as NodeJS.Dict<string>)[name];
  return process.env[name] || (file ? mounted(file) : dotEnv() || mounted(`${MOUNTED_SECRETS}/${name}`));
}

/**
 * A secret's value: the environment variable `name`, the file that `<name>_FILE` names, a line of `.env`, or
 * `/run/secrets/<name>`. From then on Millrace keeps the value out of its logs, traces and errors.
 */
export function secret(name: string): string {
  if (typeof name !== 'string' || !/^\w[\w.-]*$/.test(name))
    throw new PipelineError(
      'INVALID_OPTION',
      "secret() takes the name of a secret, such as 'API_TOKEN', and not its value.",
    );
  const value = lookUp(name);
  if (!value) {
    const file = process.env[`${name}_FILE`];
    const remedy = file
      ? `${name}_FILE names ${file}, which is missing or empty.`
      : `Set the environment variable ${name}, add ${name}=… to .env, set ${name}_FILE to a file that holds it, ` +
        `or mount it at ${MOUNTED_SECRETS}/${name}.`;
    throw new PipelineError('INVALID_OPTION', `The secret ${name} is not set. ${remedy}`);
  }
  hideSecret(name, value);
  return value;
}

/** Messages quote a long value cut short, which may leave the start of a secret before the `…`. */
function redactCutOff(text: string): string {
  for (const [form, name] of secretNames) {
    const start = form.slice(0, MIN_PREFIX_LENGTH);
    let at = text.indexOf(start, Math.max(0, text.length - form.length));
    while (at >= 0) {
      if (form.startsWith(text.slice(at))) return text.slice(0, at) + redactionMark(name);
      at = text.indexOf(start, at + 1);
    }
  }
  return text;
}

/** Replaces each secret's value in the text with its name. Redacting the result again changes nothing. */
export function redact(text: string): string {
  if (!secretPattern) return text;
  const redacted = text.replace(secretPattern, (found) => {
    const name = secretNames.get(found);
    return name === undefined ? found : redactionMark(name);
  });
  const parts = redacted.split('…');
  return parts.map((part, index) => (index < parts.length - 1 ? redactCutOff(part) : part)).join('…');
}

/** How deep to redact an error's members. It is deeper than Node prints them. */
const MAX_DEPTH = 8;

/** Lists an object's own members. It calls no getter, except those for an error's stack and message. */
function ownMembers(value: object): [string, unknown][] {
  const isAnError = isError(value);
  const keys = isAnError
    ? [...new Set(['stack', 'message', ...Object.getOwnPropertyNames(value)])]
    : Object.keys(value);
  return keys.map((key) => [
    key,
    isAnError && (key === 'stack' || key === 'message')
      ? value[key]
      : Object.getOwnPropertyDescriptor(value, key)?.value,
  ]);
}

/**
 * Redacts a value. An error is changed in place. Any other object may be in use, such as a client with its credentials,
 * so one that shows a secret is copied.
 */
function redactValue(value: unknown, visited: Map<object, unknown>, depth: number): unknown {
  if (typeof value === 'string') return redact(value);
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value) || depth > MAX_DEPTH) return value;
  if (visited.has(value)) return visited.get(value);
  visited.set(value, value);
  const members = ownMembers(value);
  const changed = members.flatMap(([key, member]) => {
    const hidden = redactValue(member, visited, isError(value) && isError(member) ? depth : depth + 1);
    return Object.is(hidden, member) ? [] : [[key, hidden] as const];
  });
  const define = (key: string, member: unknown): boolean => Reflect.defineProperty(value, key, { value: member });
  if (isError(value) && changed.every(([key, member]) => define(key, member))) return value;
  let result: unknown = value;
  if (changed.length > 0)
    result = Object.assign(Array.isArray(value) ? [] : {}, Object.fromEntries([...members, ...changed]));
  else if (members.length === 0) {
    // A URL, a Map or a Headers has no members, but prints its content.
    const shown = inspect(value, { breakLength: Infinity });
    if (redact(shown) !== shown) result = redact(shown);
  }
  visited.set(value, result);
  return result;
}

/** Redacts, in place, an error and what it holds: Node prints all of that for an uncaught one. */
export function redactDeep(error: unknown): void {
  if (secretPattern) redactValue(error, new Map(), 0);
}
