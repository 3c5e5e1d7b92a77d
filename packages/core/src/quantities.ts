const BYTES = {
  '': 1,
  k: 1e3,
  K: 1e3,
  M: 1e6,
  G: 1e9,
  T: 1e12,
  Ki: 2 ** 10,
  Mi: 2 ** 20,
  Gi: 2 ** 30,
  Ti: 2 ** 40,
};
const MILLISECONDS: Readonly<Record<string, number>> = { ms: 1, s: 1e3, m: 60e3, h: 3600e3, d: 86_400e3, w: 604_800e3 };

function parseQuantity(text: unknown, units: Readonly<Record<string, number>>): number | undefined {
  if (typeof text !== 'string') return undefined;
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-zA-Z]{0,2})$/.exec(text) ?? [];
  const factor = units[unit];
  return amount === undefined || factor === undefined ? undefined : Math.round(Number(amount) * factor);
}

/** Parses a number of bytes, or a Kubernetes quantity such as `512Mi`. */
export function parseBytes(value: unknown): number | undefined {
  return Number.isSafeInteger(value) ? (value as number) : parseQuantity(value, BYTES);
}

/** Parses a duration such as `90s` to milliseconds. */
export function parseDuration(value: unknown): number | undefined {
  return parseQuantity(value, MILLISECONDS);
}

export function formatBytes(bytes: number): string {
  const unit = (['Ti', 'Gi', 'Mi', 'Ki'] as const).find((name) => bytes >= BYTES[name]);
  return unit ? `${Number((bytes / BYTES[unit]).toFixed(1))} ${unit}B` : `${bytes} B`;
}
