// Text for people, which the progress display, the advice and the command line share.

/** Control characters, and those that break a line or change its direction. A terminal must not be given them. */
export const TERMINAL_CONTROLS: RegExp = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

/** Rounds to a whole number, as in `1,234`. `toLocaleString` would load locale data: a tenth of a small run's time. */
export function formatCount(count: number): string {
  return String(Math.round(count)).replace(/\B(?=(?:\d{3})+$)/g, ',');
}

/** Puts a count before its noun, as in `1 row` and `1,234 rows`. */
export function pluralize(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}
