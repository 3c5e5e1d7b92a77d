// Figures as the terminal and the page both show them.
const MIB = 2 ** 20;
const SIZE_SETTINGS = new Set(['fileMaxBytes', 'maxRowBytes', 'memoryLimit', 'storageLimit', 'storageRequest']);

export const count = (value: number): string => Math.round(value).toLocaleString('en-US');

/** In full while that takes at most `width` characters, and then like `24.7B`. */
export const countWithin = (value: number, width: number): string =>
  count(value).length <= width
    ? count(value)
    : value.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 3 });

/** About three digits, so that columns of them stay narrow. */
export const rounded = (value: number): string =>
  value >= 100 ? count(value) : String(Number(value.toFixed(value >= 10 ? 1 : 2)));

export function size(bytes: number): string {
  const power = [0, 1, 2, 3].find((each) => bytes / 1024 ** each < 999.5) ?? 4;
  return `${rounded(bytes / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function duration(seconds: number): string {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 99.95) return `${seconds.toFixed(1)} s`;
  const [whole, large, small] =
    seconds < 3599.5 ? [Math.round(seconds), 'm', 's'] : [Math.round(seconds / 60), 'h', 'm'];
  return `${Math.floor(whole / 60)}${large}${String(whole % 60).padStart(2, '0')}${small}`;
}

export const instant = (iso: string): string => iso.replace(/\.\d+/, '');

/** A Kubernetes quantity, rounded up. */
export function quantity(bytes: number): string {
  const mebibytes = Math.max(1, Math.ceil(bytes / MIB));
  return mebibytes % 1024 === 0 ? `${mebibytes / 1024}Gi` : `${mebibytes}Mi`;
}

/** The largest unit that divides the value, so that two values that differ never read the same. */
function exactly(value: number, units: Readonly<Record<string, number>>): string {
  const [unit = '', factor = 1] = Object.entries(units).find(([, each]) => value > 0 && value % each === 0) ?? [];
  return `${value / factor}${unit}`;
}

/** As it would be set. A trace leaves out a limit that there was none of. */
export function settingText(name: string, value: string | number | boolean | undefined): string {
  if (typeof value !== 'number') return String(value ?? 'none');
  if (name === 'retention') return exactly(value, { d: 86_400e3, h: 3600e3, m: 60e3, s: 1e3, ms: 1 });
  return SIZE_SETTINGS.has(name)
    ? exactly(value, { Gi: 1024 * MIB, G: 1e9, Mi: MIB, M: 1e6, Ki: 1024 })
    : String(value);
}
