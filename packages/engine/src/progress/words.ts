/** A whole number as `1,234`. `toLocaleString` would load locale data, which takes a tenth of a small run. */
export const grouped = (count: number): string => String(count).replace(/\B(?=(?:\d{3})+$)/g, ',');

export const counted = (count: number, noun: string): string => `${grouped(count)} ${noun}${count === 1 ? '' : 's'}`;

/** Names and messages hold users' text, which must not steer the terminal. */
export const printable = (line: string): string =>
  line.replace(/[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu, ' ');

/** `0:07`, `12:30` or `1:02:03`. */
export function clock(seconds: number): string {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const padded = (part: number | undefined): string => String(part).padStart(2, '0');
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(rest)}`;
}
