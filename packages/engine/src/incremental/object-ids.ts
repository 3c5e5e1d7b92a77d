// A MongoDB ObjectId starts with the second in which a program made it, and goes on with random digits. So ids come in
// order only as far as times do, and a cursor of them must look back, and keep out of the future, as one of times does.

const OBJECT_ID = /^[0-9a-f]{24}$/;
const TIME_DIGITS = 8;

export const isObjectId = (value: unknown): value is string => typeof value === 'string' && OBJECT_ID.test(value);

export const readObjectIdMs = (id: string): number => parseInt(id.slice(0, TIME_DIGITS), 16) * 1000;

/** Gives an id that is at least this much later, or earlier if the amount is negative. */
export function moveObjectId(id: string, milliseconds: number): string {
  const isBack = milliseconds <= 0;
  const seconds = (readObjectIdMs(id) + milliseconds) / 1000;
  const whole = Math.min(Math.max(0, isBack ? Math.floor(seconds) : Math.ceil(seconds)), 16 ** TIME_DIGITS - 1);
  return whole
    .toString(16)
    .padStart(TIME_DIGITS, '0')
    .padEnd(id.length, isBack ? '0' : 'f');
}
