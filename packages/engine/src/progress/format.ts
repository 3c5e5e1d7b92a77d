import { TERMINAL_CONTROLS } from '@millrace/core';

/** Names and messages hold users' text, which must not steer the terminal. */
export const printable = (line: string): string => line.replace(TERMINAL_CONTROLS, ' ');

/** `0:07`, `12:30` or `1:02:03`. */
export function formatClock(seconds: number): string {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const padded = (part: number | undefined): string => String(part).padStart(2, '0');
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(rest)}`;
}
