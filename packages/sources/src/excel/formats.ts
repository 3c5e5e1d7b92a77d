// A workbook stores dates and times as numbers. Only a cell's number format says what one means.

/** `padded` shows leading zeros that the number does not have. */
export type NumberFormat = 'number' | 'padded' | 'date' | 'datetime' | 'time' | 'duration';

/** Quoted text, escaped and padding characters, colours and locales in brackets, and `General`. `[h]` is not one. */
const DECORATIONS = /"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|General/gi;

/** Classifies a format that a workbook need not define. Ids 27 to 36, and those from 50, are East Asian and Thai. */
export function classifyBuiltInFormat(id: number): NumberFormat {
  const isBetween = (first: number, last: number): boolean => id >= first && id <= last;
  if (id === 22 || id === 77) return 'datetime';
  if (id === 46 || id === 79) return 'duration';
  if (isBetween(18, 21) || [32, 33, 45, 47, 75, 76, 78, 80].includes(id)) return 'time';
  if (isBetween(14, 17) || isBetween(27, 36) || isBetween(50, 58) || isBetween(71, 74) || id === 81) return 'date';
  return 'number';
}

/** Classifies a format code, such as `yyyy-mm-dd`, by its first section, which is the one for positive numbers. */
export function classifyFormatCode(code: string): NumberFormat {
  const [section = ''] = code.replace(DECORATIONS, '').split(';');
  if (section.includes('[')) return 'duration';
  // Letters beside a number's digits are a unit, as in `0.00 USD`.
  if (/#|^[^ymdhs]*0/i.test(section)) return /^0[0 -]*0$/.test(section) ? 'padded' : 'number';
  const hasClock = /[hs]/i.test(section);
  // An `m` is minutes beside hours or seconds, and else the month.
  const hasDate = /[yd]|mmm/i.test(section) || (!hasClock && /m/i.test(section));
  if (hasDate) return hasClock ? 'datetime' : 'date';
  return hasClock ? 'time' : 'number';
}
