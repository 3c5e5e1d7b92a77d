const NUMBER = /^([+-]?)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d{1,3}))?$/;

/** Parses a number to its value times 10^scale. Returns `undefined` if that would round it or exceed the precision. */
export function parseDecimal(text: string, precision: number, scale: number): bigint | undefined {
  const [, sign, whole = '', fraction = '', exponent = '0'] = NUMBER.exec(text) ?? [];
  if (whole === '' && fraction === '') return undefined;
  const shift = scale + Number(exponent) - fraction.length;
  const written = whole + fraction;
  if (shift < 0 && /[1-9]/.test(written.slice(shift))) return undefined;
  const digits = (shift < 0 ? written.slice(0, shift) : written + '0'.repeat(shift)).replace(/^0+/, '');
  if (digits.length > precision) return undefined;
  return sign === '-' ? -BigInt(digits) : BigInt(digits);
}

/** Formats a decimal as user code sees it, with all the digits of its scale. */
export function formatDecimal(unscaled: bigint, scale: number): string {
  if (scale <= 0) return String(unscaled * 10n ** BigInt(-scale));
  const digits = String(unscaled < 0n ? -unscaled : unscaled).padStart(scale + 1, '0');
  return `${unscaled < 0n ? '-' : ''}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
}
