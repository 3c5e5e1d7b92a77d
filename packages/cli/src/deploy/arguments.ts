// Parsers for the options of `deploy`. They refuse here what the cluster would refuse later.
import { parseBytes, parseDuration } from '@millrace/core';
import { InvalidArgumentError } from 'commander';
import { MIB } from '../trace/format.js';

interface CronField {
  readonly min: number;
  readonly max: number;
  /** The names of the field's values, from `min` on. */
  readonly names?: readonly string[];
}

const DNS_LABEL = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/;
const CRON_MACRO = /^@(yearly|annually|monthly|weekly|daily|midnight|hourly)$/;
/** A wildcard, a value or `from-to`, and then perhaps a step. */
const CRON_RANGE = /^(?:[*?]|(\w+)(?:-(\w+))?)(?:\/[1-9]\d*)?$/;
const CRON_FIELDS: readonly CronField[] = [
  { min: 0, max: 59 },
  { min: 0, max: 23 },
  { min: 1, max: 31 },
  { min: 1, max: 12, names: 'jan feb mar apr may jun jul aug sep oct nov dec'.split(' ') },
  { min: 0, max: 6, names: 'sun mon tue wed thu fri sat'.split(' ') },
];

/** Makes a parser for an option that can be given several times. */
export function repeatable(parse: (text: string) => string): (text: string, earlier?: string[]) => string[] {
  return (text, earlier = []) => [...earlier, parse(text)];
}

export const isDnsLabel = (text: string, maxLength: number): boolean =>
  text.length <= maxLength && DNS_LABEL.test(text);

export function parseDnsLabel(text: string): string {
  if (isDnsLabel(text, 63)) return text;
  throw new InvalidArgumentError('Give at most 63 lower-case letters, digits and inner hyphens.');
}

export function parseDnsSubdomain(text: string): string {
  if (text.length <= 253 && text.split('.').every((label) => DNS_LABEL.test(label))) return text;
  throw new InvalidArgumentError(
    'Give the name of a Kubernetes object: lower-case letters, digits, and inner hyphens and dots.',
  );
}

export function parseImageReference(text: string): string {
  if (/^[a-zA-Z0-9][\w.:/@-]*$/.test(text)) return text;
  throw new InvalidArgumentError('Give a reference such as registry.example.com/shop:1.');
}

export function parseCount(text: string): number {
  if (/^[1-9]\d{0,5}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1.');
}

export function parseCores(text: string): number {
  let cores = 0;
  if (/^\d{1,7}m$/.test(text)) cores = Number(text.slice(0, -1)) / 1000;
  else if (/^\d{1,4}(\.\d{1,3})?$/.test(text)) cores = Number(text);
  if (cores > 0) return cores;
  throw new InvalidArgumentError('Give cores, such as 2, 1.5 or 500m.');
}

/** Gives bytes, rounded up to whole mebibytes as the manifests state them. */
export function parseSize(text: string): number {
  const bytes = parseBytes(text) ?? 0;
  if (bytes >= 2 * MIB && Number.isSafeInteger(bytes)) return Math.ceil(bytes / MIB) * MIB;
  throw new InvalidArgumentError('Give a quantity such as 512Mi or 2Gi, from 2Mi.');
}

export function parseSeconds(text: string): number {
  const seconds = Math.ceil((parseDuration(text) ?? 0) / 1000);
  if (seconds > 0) return seconds;
  throw new InvalidArgumentError('Give a duration such as 45m or 12h.');
}

function isCronRange(text: string, { min, max, names = [] }: CronField): boolean {
  const match = CRON_RANGE.exec(text);
  if (!match) return false;
  const [, from, to] = match;
  if (from === undefined) return true;
  // An unknown name comes out below `min`.
  const toNumber = (word: string): number =>
    /^\d+$/.test(word) ? Number(word) : min + names.indexOf(word.toLowerCase());
  const first = toNumber(from);
  const last = toNumber(to ?? from);
  return min <= first && first <= last && last <= max;
}

export function parseCronSchedule(text: string): string {
  const words = text.trim().split(/\s+/);
  const hasValidFields =
    words.length === CRON_FIELDS.length &&
    CRON_FIELDS.every((field, index) => words[index]?.split(',').every((range) => isCronRange(range, field)));
  if (hasValidFields || CRON_MACRO.test(text)) return words.join(' ');
  throw new InvalidArgumentError(
    'Give minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-6), such as "30 4 * * *", ' +
      'or a name such as @daily.',
  );
}

export function parseTimeZone(text: string): string {
  const advice = 'Give a name such as UTC or Europe/Oslo.';
  let name: string;
  try {
    name = new Intl.DateTimeFormat('en', { timeZone: text }).resolvedOptions().timeZone;
  } catch {
    throw new InvalidArgumentError(advice);
  }
  // Kubernetes needs the name in its proper case, which Intl gives. Unlike Intl, it takes no offset such as +01:00.
  if (/^[A-Z]/.test(name)) return name;
  throw new InvalidArgumentError(advice);
}
