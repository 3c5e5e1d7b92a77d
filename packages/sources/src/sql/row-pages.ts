import {
  splitBudget,
  fractionForUserCode,
  parseJson,
  estimateBytes,
  type ReadContext,
  type RowsPage,
  type SourceField,
} from '@millrace/core';
import { DEFAULT_CHUNK_SIZE } from '../reader-options.js';
import type { SqlColumn } from './session.js';

/** Turns what a driver gave for a column, if it is not null, into the value that user code sees. */
export type Decode<Raw> = (raw: Raw) => unknown;

export const decodeJson: Decode<string> = (text) => parseJson(text, fractionForUserCode);

/** Gathers rows into pages that carry their columns' types. */
export class RowPages<Raw> {
  private rows: unknown[] = [];
  private bytes = 0;
  private readonly fields: readonly SourceField[];
  /** A copy of this has every key as its own, `__proto__` too. */
  private readonly blank: Record<string, unknown>;
  private readonly mostRows: number;
  private readonly mostBytes: number;

  constructor(
    columns: readonly SqlColumn[],
    private readonly decoders: readonly Decode<Raw>[],
    { settings }: ReadContext,
  ) {
    this.fields = columns.map(({ name, type }) => ({ key: name, type }));
    this.blank = Object.fromEntries(columns.map(({ name }) => [name, null]));
    this.mostRows = Math.min(DEFAULT_CHUNK_SIZE, settings.pageSize);
    this.mostBytes = splitBudget(settings).page;
  }

  /** Tells whether the page is full. */
  add(values: readonly (Raw | null)[]): boolean {
    const row = { ...this.blank };
    for (let index = 0; index < values.length; index++) {
      const raw = values[index] as Raw | null;
      this.bytes += estimateBytes(raw);
      if (raw !== null) row[this.fields[index]!.key] = this.decoders[index]!(raw);
    }
    return this.rows.push(row) >= this.mostRows || this.bytes >= this.mostBytes;
  }

  take(): RowsPage[] {
    const { rows, fields } = this;
    [this.rows, this.bytes] = [[], 0];
    return rows.length > 0 ? [{ kind: 'rows', rows, fields }] : [];
  }
}
