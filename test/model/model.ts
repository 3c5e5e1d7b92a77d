// What the tables should hold, worked out on plain arrays with nothing from Millrace.

export interface Row {
  id: number;
  day: number;
  seq: number;
  rank?: number;
  gone?: boolean;
  amount?: number | string;
  extra?: string;
  items?: { sku: string; parts?: number[] }[];
  tags?: string[];
}

export interface Rules {
  disposition: 'append' | 'replace' | 'merge' | 'scd2';
  hasCursor?: boolean;
  primaryKey?: boolean;
  mergeKey?: boolean;
  dedupSort?: 'asc' | 'desc';
  hardDelete?: boolean;
}

export interface Version {
  row: Row;
  /** For `scd2`: which change of the table began and ended it. */
  from?: number;
  to?: number;
}

/** Key order, nulls and empty lists leave no trace in tables. */
export function textOf(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(textOf).join()}]`;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  const members = Object.entries(value).filter(
    ([, member]) => member !== undefined && member !== null && member.length !== 0,
  );
  return `{${members
    .map(([key, member]) => `${key}:${textOf(member)}`)
    .sort()
    .join()}}`;
}

/** The destination after some loads. It never changes: a load gives another. */
export class Model {
  constructor(
    readonly rules: Rules,
    readonly versions: readonly Version[] = [],
    readonly cursor = -Infinity,
    readonly changes = 0,
  ) {}

  /** The rows that a run takes from what the source offers. */
  select(offered: Row[]): Row[] {
    if (!this.rules.hasCursor) return offered;
    const loaded =
      this.rules.disposition === 'append'
        ? this.versions.filter(({ row }) => row.seq === this.cursor).map(({ row }) => textOf(row))
        : [];
    return offered.filter((row) => {
      const at = loaded.indexOf(textOf(row));
      if (at >= 0) loaded.splice(at, 1);
      return row.seq >= this.cursor && at < 0;
    });
  }

  load(offered: Row[], refresh: boolean): Model {
    if (refresh) return new Model(this.rules).load(offered, false);
    const rows = this.select(offered);
    return new Model(
      this.rules,
      this.versionsAfter(rows),
      Math.max(this.cursor, ...rows.map(({ seq }) => seq)),
      this.changes + 1,
    );
  }

  private outranks(a: Row, b: Row): boolean {
    if (!this.rules.dedupSort || a.rank === undefined) return false;
    return b.rank === undefined || (this.rules.dedupSort === 'desc' ? a.rank > b.rank : a.rank < b.rank);
  }

  private versionsAfter(rows: Row[]): Version[] {
    const { disposition, primaryKey, mergeKey, hardDelete } = this.rules;
    if (disposition === 'append' || disposition === 'replace')
      return [...(disposition === 'append' ? this.versions : []), ...rows.map((row) => ({ row }))];

    const best = new Map<number, Row>();
    for (const row of rows) if (!best.has(row.id) || !this.outranks(best.get(row.id)!, row)) best.set(row.id, row);
    const active = this.versions.filter(({ to }) => to === undefined);
    const unbeaten = active.filter(
      ({ row }) => primaryKey && best.has(row.id) && this.outranks(row, best.get(row.id)!),
    );
    const counted = rows.filter(({ id }) => !unbeaten.some(({ row }) => row.id === id));
    const fresh = (primaryKey ? [...best.values()].filter((row) => counted.includes(row)) : counted).filter(
      ({ gone }) => !(hardDelete && gone),
    );
    const isMatched = (stored: Row) =>
      counted.some(({ id, day }) => (primaryKey && id === stored.id) || (mergeKey && day === stored.day));
    if (disposition === 'merge')
      return [
        ...active.filter((version) => unbeaten.includes(version) || !isMatched(version.row)),
        ...fresh.map((row) => ({ row })),
      ];

    const texts = new Map(fresh.map((row) => [textOf(row), row]));
    const retires = (version: Version) =>
      active.includes(version) &&
      !unbeaten.includes(version) &&
      !texts.has(textOf(version.row)) &&
      (!mergeKey || isMatched(version.row));
    const added = [...texts].filter(([text]) => !active.some(({ row }) => textOf(row) === text));
    return [
      ...this.versions.map((version) => (retires(version) ? { ...version, to: this.changes } : version)),
      ...added.map(([, row]) => ({ row, from: this.changes })),
    ];
  }
}
