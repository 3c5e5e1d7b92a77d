import { TERMINAL_CONTROLS } from '@millrace/core';

/** Names and messages hold users' text, which must not steer the terminal. */
export const printable = (line: string): string => line.replace(TERMINAL_CONTROLS, ' ');

/** Formats a duration as `0:07`, `12:30` or `1:02:03`. */
export function formatClock(totalSeconds: number): string {
  const pad = (part: number): string => String(part).padStart(2, '0');
  const hours = Math.floor(totalSeconds / 3600);
  const minutes = Math.floor(totalSeconds / 60) % 60;
  const seconds = Math.floor(totalSeconds) % 60;
  return hours ? `${hours}:${pad(minutes)}:${pad(seconds)}` : `${minutes}:${pad(seconds)}`;
}
