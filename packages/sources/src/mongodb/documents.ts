// Turns documents into rows, and a query's result into pages.
import { pageLimits, type ReadContext } from '@millrace/connector';
import { forEachElement, UnreadableDocument } from './bson.js';
import { readKey, type DocumentKey } from './ids.js';
import { addMember, readValue, type Row } from './values.js';

export type DocumentContext = Pick<ReadContext, 'settings' | 'report'>;

/** The collection that documents come from. */
export interface DocumentOrigin {
  readonly name: string;
  /** Whether it masks any key. A message must then quote nothing of a document. */
  readonly isMasked: boolean;
}

/** A row takes about this many times the bytes of its BSON. */
const ROW_GROWTH = 4;

/** A document's own `_id_type` gets one more underscore, and so does each key that it could then be taken for. */
const RESERVED_KEY = /^_id_type_*$/;

/** Gives `undefined` for a row of a view, which may have no `_id`. */
export function findKey(document: Buffer): DocumentKey | undefined {
  let key: DocumentKey | undefined;
  try {
    forEachElement(document, 0, (element) => {
      if (element.key === '_id') key ??= readKey(element);
    });
  } catch (error) {
    if (!(error instanceof UnreadableDocument)) throw error;
  }
  return key;
}

export function toRow(document: Buffer): Row {
  const row: Row = {};
  forEachElement(document, 0, (element) => {
    const { key } = element;
    if (key !== '_id') return addMember(row, RESERVED_KEY.test(key) ? `${key}_` : key, readValue(element));
    const { _id, _id_type } = readKey(element);
    addMember(row, '_id', _id);
    addMember(row, '_id_type', _id_type);
  });
  return row;
}

/** Names a document, for messages. */
export function locate({ name, isMasked }: DocumentOrigin, id: unknown): string {
  if (isMasked || id === undefined) return `a document of "${name}"`;
  const text = typeof id === 'string' ? JSON.stringify(id) : String(id as number | bigint);
  return `the document of "${name}" where "_id" is ${text}`;
}

/** Reports a document that no row can hold, and then gives `undefined`. */
export function toRowOrReport(document: Buffer, origin: DocumentOrigin, { report }: DocumentContext): Row | undefined {
  try {
    return toRow(document);
  } catch (error) {
    if (!(error instanceof UnreadableDocument)) throw error;
    const row = origin.isMasked ? null : document.toString('base64');
    report.badRow({ position: locate(origin, findKey(document)?._id), reason: error.message, row });
    return undefined;
  }
}

/** Counts the documents of a page against its limits. */
export class PageSize {
  private rows = 0;
  private bytes = 0;
  private readonly limits: ReturnType<typeof pageLimits>;

  constructor(context: DocumentContext) {
    this.limits = pageLimits(context);
  }

  get isFull(): boolean {
    return this.rows >= this.limits.rows || this.bytes >= this.limits.bytes;
  }

  add(document: Buffer): void {
    this.rows++;
    this.bytes += document.length * ROW_GROWTH;
  }

  reset(): void {
    this.rows = 0;
    this.bytes = 0;
  }
}

/**
 * The option for a scan that meets each document once. On any other index, a document that is updated meanwhile may
 * move, and be met twice or not at all.
 */
export const BY_ID = { hint: { _id: 1 } };

/** Cuts the server's batches into pages of rows. */
export async function* toPages(
  batches: AsyncIterable<readonly Buffer[]>,
  origin: DocumentOrigin,
  context: DocumentContext,
): AsyncGenerator<Row[]> {
  const size = new PageSize(context);
  let rows: Row[] = [];
  for await (const batch of batches) {
    for (const document of batch) {
      const row = toRowOrReport(document, origin, context);
      if (row) rows.push(row);
      size.add(document);
      if (!size.isFull) continue;
      yield rows;
      rows = [];
      size.reset();
    }
  }
  if (rows.length > 0) yield rows;
}
