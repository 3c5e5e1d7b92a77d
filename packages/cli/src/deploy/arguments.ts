// Parsers that refuse here what the cluster would refuse later.
import { parseBytes } from '@millrace/core';
import { InvalidArgumentError } from 'commander';

const MIB = 2 ** 20;
const LABEL = '[a-z0-9]([-a-z0-9]*[a-z0-9])?';
const MACRO = /^@(yearly|annually|monthly|weekly|daily|midnight|hourly)$/;
/** A field's least and greatest value, and the names of its values from the least. */
const CRON_FIELDS: readonly [number, number, string?][] = [
  [0, 59],
  [0, 23],
  [1, 31],
  [1, 12, 'jan feb mar apr may jun jul aug sep oct nov dec'],
  [0, 6, 'sun mon tue wed thu fri sat'],
];

function accepted<Value>(value: Value, isValid: boolean, cure: string): Value {
  if (!isValid) throw new InvalidArgumentError(cure);
  return value;
}

export const listOf =
  (parse: (text: string) => string) =>
  (text: string, earlier: string[] = []): string[] => [...earlier, parse(text)];

export const isDnsLabel = (text: string, most: number): boolean =>
  text.length <= most && new RegExp(`^${LABEL}$`).test(text);

export const dnsLabel = (text: string): string =>
  accepted(text, isDnsLabel(text, 63), 'Give at most 63 lower-case letters, digits and inner hyphens.');

export const dnsSubdomain = (text: string): string =>
  accepted(
    text,
    text.length <= 253 && text.split('.').every((part) => isDnsLabel(part, 253)),
    'Give the name of a Kubernetes object: lower-case letters, digits, and inner hyphens and dots.',
  );

export const imageReference = (text: string): string =>
  accepted(text, /^[a-zA-Z0-9][\w.:/@-]*$/.test(text), 'Give a reference such as registry.example.com/shop:1.');

export const count = (text: string): number =>
  accepted(Number(text), /^[1-9]\d{0,5}$/.test(text), 'Give a whole number from 1.');

export function cores(text: string): number {
  const value = /^\d{1,7}m$/.test(text)
    ? Number(text.slice(0, -1)) / 1000
    : /^\d{1,4}(\.\d{1,3})?$/.test(text)
      ? Number(text)
      : 0;
  return accepted(value, value > 0, 'Give cores, such as 2, 1.5 or 500m.');
}

/** In whole mebibytes, as the manifests give it. */
export function size(text: string): number {
  const bytes = parseBytes(text) ?? 0;
  return accepted(
    Math.ceil(bytes / MIB) * MIB,
    bytes >= 2 * MIB && Number.isSafeInteger(bytes),
    'Give a quantity such as 512Mi or 2Gi, from 2Mi.',
  );
}

function isCronRange(text: string, [least, most, names = '']: (typeof CRON_FIELDS)[number]): boolean {
  const [whole, from, to = from] = /^(?:[*?]|(\w+)(?:-(\w+))?)(?:\/[1-9]\d*)?$/.exec(text) ?? [];
  if (from === undefined) return whole !== undefined;
  const valueOf = (word: string): number =>
    /^\d+$/.test(word) ? Number(word) : least + names.split(' ').indexOf(word.toLowerCase());
  return least <= valueOf(from) && valueOf(from) <= valueOf(to!) && valueOf(to!) <= most;
}

export function cronSchedule(text: string): string {
  const fields = text.trim().split(/\s+/);
  const isValid =
    MACRO.test(text) ||
    (fields.length === 5 &&
      fields.every((field, at) => field.split(',').every((range) => isCronRange(range, CRON_FIELDS[at]!))));
  return accepted(
    fields.join(' '),
    isValid,
    'Give minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-6), such as "30 2 * * *", or a name such as @daily.',
  );
}

export function timeZone(text: string): string {
  const cure = 'Give a name such as UTC or Europe/Oslo.';
  let known: string;
  try {
    known = new Intl.DateTimeFormat('en', { timeZone: text }).resolvedOptions().timeZone;
  } catch {
    throw new InvalidArgumentError(cure);
  }
  // Unlike Intl, Kubernetes minds the case, and takes no offset.
  return accepted(known, /^[A-Z]/.test(known), cure);
}
