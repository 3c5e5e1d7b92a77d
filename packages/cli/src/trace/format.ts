// Formats figures, for the terminal and the HTML report alike.
import { formatCount } from '@millrace/core';

export const MIB: number = 2 ** 20;
const SIZE_UNITS = ['B', 'KiB', 'MiB', 'GiB'];
const SIZE_SETTINGS = new Set(['fileMaxBytes', 'maxRowBytes', 'memoryLimit', 'storageLimit', 'storageRequest']);

/** Gives a count in full while that takes at most `width` characters, and otherwise like `24.7B`. */
export function formatCountWithin(value: number, width: number): string {
  const full = formatCount(value);
  if (full.length <= width) return full;
  return value.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 3 });
}

/** Rounds to about three digits, so that columns of numbers stay narrow. */
export function formatRounded(value: number): string {
  if (value >= 100) return formatCount(value);
  const decimals = value >= 10 ? 1 : 2;
  return String(Number(value.toFixed(decimals)));
}

export function formatSize(bytes: number): string {
  let amount = bytes;
  for (const unit of SIZE_UNITS) {
    // From 999.5 on, the amount would round to four digits.
    if (amount < 999.5) return `${formatRounded(amount)} ${unit}`;
    amount /= 1024;
  }
  return `${formatRounded(amount)} TiB`;
}

/** Splits a count of `small` units at 60, as in `2m05s`. */
function formatSixties(count: number, large: string, small: string): string {
  const rest = String(count % 60).padStart(2, '0');
  return `${Math.floor(count / 60)}${large}${rest}${small}`;
}

export function formatDuration(seconds: number): string {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 99.95) return `${seconds.toFixed(1)} s`;
  if (seconds < 3599.5) return formatSixties(Math.round(seconds), 'm', 's');
  return formatSixties(Math.round(seconds / 60), 'h', 'm');
}

/** Drops the fraction of a second from an ISO 8601 time. */
export const formatInstant = (iso: string): string => iso.replace(/\.\d+/, '');

/** Gives a Kubernetes quantity, rounded up. */
export function formatQuantity(bytes: number): string {
  const mebibytes = Math.max(1, Math.ceil(bytes / MIB));
  return mebibytes % 1024 === 0 ? `${mebibytes / 1024}Gi` : `${mebibytes}Mi`;
}

/** Uses the largest unit that divides the value, so that two values that differ never read the same. */
function formatExactly(value: number, units: Readonly<Record<string, number>>): string {
  for (const [unit, factor] of Object.entries(units))
    if (value > 0 && value % factor === 0) return `${value / factor}${unit}`;
  return String(value);
}

/** Spells a setting as a user would set it. A limit that was not set is absent from a trace, and shown as `none`. */
export function formatSetting(name: string, value: string | number | boolean | undefined): string {
  if (typeof value !== 'number') return String(value ?? 'none');
  if (name === 'retention') return formatExactly(value, { d: 86_400e3, h: 3600e3, m: 60e3, s: 1e3, ms: 1 });
  if (SIZE_SETTINGS.has(name)) return formatExactly(value, { Gi: 1024 * MIB, G: 1e9, Mi: MIB, M: 1e6, Ki: 1024 });
  return String(value);
}
