// A workbook stores dates and times as numbers. Only a cell's number format says what one means.

/** `padded` shows leading zeros that the number does not have. */
export type Format = 'number' | 'padded' | 'date' | 'datetime' | 'time' | 'duration';

const between = (id: number, first: number, last: number): boolean => id >= first && id <= last;

/** The formats that a workbook need not define. Those from 27 to 36 and from 50 on are East Asian and Thai. */
export function builtInFormat(id: number): Format {
  if (id === 22 || id === 77) return 'datetime';
  if (id === 46 || id === 79) return 'duration';
  if (between(id, 18, 21) || [32, 33, 45, 47, 75, 76, 78, 80].includes(id)) return 'time';
  return between(id, 14, 17) || between(id, 27, 36) || between(id, 50, 58) || between(id, 71, 74) || id === 81
    ? 'date'
    : 'number';
}

export function formatOf(code: string): Format {
  const bare = code.replace(/"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|General/gi, '').split(';')[0]!;
  if (bare.includes('[')) return 'duration';
  // Letters beside a number's digits are a unit, as in `0.00 USD`.
  if (/#|^[^ymdhs]*0/i.test(bare)) return /^0[0 -]*0$/.test(bare) ? 'padded' : 'number';
  const hasClock = /[hs]/i.test(bare);
  // An `m` is minutes beside hours or seconds, and else the month.
  if (/[yd]|mmm/i.test(bare) || (!hasClock && /m/i.test(bare))) return hasClock ? 'datetime' : 'date';
  return hasClock ? 'time' : 'number';
}
