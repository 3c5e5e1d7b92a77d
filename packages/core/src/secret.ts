import { readFileSync } from 'node:fs';
import { unescape } from 'node:querystring';
import { inspect, parseEnv } from 'node:util';
import { PipelineError, systemErrorCode } from './errors.js';

const MOUNTED_SECRETS = '/run/secrets';
/** Hiding a shorter value would garble every message that has the same letters, and so give it away. */
const MIN_HIDDEN_LENGTH = 4;
const MIN_PREFIX_LENGTH = 8;

/** The name of each secret read so far, by each form in which its value may turn up. */
const secretNames = new Map<string, string>();
/** Finds those forms, the longest first, and the marks that already stand for them. */
let secretPattern: RegExp | undefined;

const redactionMark = (name: string): string => `[secret ${name}]`;

/** Keeps a value out of logs, traces and errors. Connectors call it for each password, key and token that they are given. */
export function hideSecret(name: string, value: string): void {
  const url = URL.canParse(value) ? new URL(value) : undefined;
  // A driver's error may quote a URL's password alone, or as a basic authorization header has it.
  const parts = url?.password
    ? [value, url.password, unescape(url.password), unescape(`${url.username}:${url.password}`)]
    : [value];
  for (const part of parts.filter(({ length }) => length >= MIN_HIDDEN_LENGTH)) {
    const inForm = new URLSearchParams({ '': part }).toString().slice(1);
    for (const form of [
      part,
      encodeURIComponent(part),
      inForm,
      JSON.stringify(part).slice(1, -1),
      Buffer.from(part).toString('base64'),
    ])
      secretNames.set(form, name);
  }
  const texts = new Set([...secretNames].flatMap(([form, owner]) => [form, redactionMark(owner)]));
  if (texts.size > 0)
    secretPattern = new RegExp(
      [...texts]
        .sort((a, b) => b.length - a.length)
        .map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'))
        .join('|'),
      'g',
    );
}

/** A `/`, `?` or `#` in a password ends the URL's first part early, and the rest would be taken for a host and a database. */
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
    const cure = file
      ? `${name}_FILE names ${file}, which is missing or empty.`
      : `Set the environment variable ${name}, add ${name}=… to .env, set ${name}_FILE to a file that holds it, or mount it at ${MOUNTED_SECRETS}/${name}.`;
    throw new PipelineError('INVALID_OPTION', `The secret ${name} is not set. ${cure}`);
  }
  hideSecret(name, value);
  return value;
}

/** Messages quote a long value cut short, which may leave the start of a secret before the `…`. */
function redactCutOff(text: string): string {
  for (const [form, name] of secretNames) {
    const start = form.slice(0, MIN_PREFIX_LENGTH);
    for (
      let at = text.indexOf(start, Math.max(0, text.length - form.length));
      at >= 0;
      at = text.indexOf(start, at + 1)
    ) {
      if (form.startsWith(text.slice(at))) return text.slice(0, at) + redactionMark(name);
    }
  }
  return text;
}

/** The text with each secret's value replaced by its name. Redacting it again changes nothing. */
export function redact(text: string): string {
  if (!secretPattern) return text;
  const parts = text
    .replace(secretPattern, (found) => (secretNames.has(found) ? redactionMark(secretNames.get(found)!) : found))
    .split('…');
  return parts.map((part, index) => (index < parts.length - 1 ? redactCutOff(part) : part)).join('…');
}

/** Further down than Node prints. */
const MAX_DEPTH = 8;

/** Getters are left alone, bar those that make an error's text. */
function ownMembers(value: object): [string, unknown][] {
  const isError = value instanceof Error;
  const keys = isError ? [...new Set(['stack', 'message', ...Object.getOwnPropertyNames(value)])] : Object.keys(value);
  return keys.map((key) => [
    key,
    isError && (key === 'stack' || key === 'message') ? value[key] : Object.getOwnPropertyDescriptor(value, key)?.value,
  ]);
}

/** An error is changed in place. Anything else may be live, such as a client and its credentials, so one that shows a secret is copied. */
function redactValue(value: unknown, done: Map<object, unknown>, depth: number): unknown {
  if (typeof value === 'string') return redact(value);
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value) || depth > MAX_DEPTH) return value;
  if (done.has(value)) return done.get(value);
  done.set(value, value);
  const members = ownMembers(value);
  const changed = members.flatMap(([key, member]) => {
    const hidden = redactValue(member, done, value instanceof Error && member instanceof Error ? depth : depth + 1);
    return Object.is(hidden, member) ? [] : [[key, hidden] as const];
  });
  const define = (key: string, member: unknown): boolean => Reflect.defineProperty(value, key, { value: member });
  if (value instanceof Error && changed.every(([key, member]) => define(key, member))) return value;
  let result: unknown = value;
  if (changed.length > 0)
    result = Object.assign(Array.isArray(value) ? [] : {}, Object.fromEntries([...members, ...changed]));
  else if (members.length === 0) {
    // A URL, a Map or a Headers has no members, but prints its content.
    const shown = inspect(value, { breakLength: Infinity });
    if (redact(shown) !== shown) result = redact(shown);
  }
  done.set(value, result);
  return result;
}

/** Redacts, in place, an error and what it holds: Node prints all of that for an uncaught one. */
export function redactDeep(error: unknown): void {
  if (secretPattern) redactValue(error, new Map(), 0);
}
