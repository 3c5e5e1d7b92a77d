// Gathers events into pages, and the keys of the documents that must be looked up.
import type { RowChanges } from '@millrace/connector';
import { findKey, PageSize, toRowOrReport, type DocumentContext } from '../documents.js';
import { printKey, type DocumentKey } from '../ids.js';
import type { CapturedCollection } from './collections.js';
import type { DocumentEvent } from './events.js';
import type { WantedDocuments } from './lookup.js';

interface GrowingPage extends RowChanges {
  readonly rows: object[];
}

export function readEventKey({ key, collection }: DocumentEvent): DocumentKey {
  const found = findKey(key);
  if (!found) throw new Error(`An event of "${collection}" has no "_id" that can be read`);
  return found;
}

export class ChangeBuffer {
  private readonly pages = new Map<CapturedCollection, GrowingPage[]>();
  private readonly wanted = new Map<CapturedCollection, WantedDocuments>();
  private readonly size: PageSize;

  constructor(private readonly context: DocumentContext) {
    this.size = new PageSize(context);
  }

  get isFull(): boolean {
    return this.size.isFull;
  }

  /** Adds a delete, or a write whose event has its document. */
  add(collection: CapturedCollection, event: DocumentEvent): void {
    const { image, key } = event;
    this.size.add(image ?? key);
    const row = image ? toRowOrReport(image, collection, this.context) : readEventKey(event);
    if (!row) return;
    const operation = image ? 'update' : 'delete';
    const pages = this.pages.get(collection) ?? [];
    this.pages.set(collection, pages);
    const last = pages.at(-1);
    if (last?.operation === operation) last.rows.push(row);
    else pages.push({ operation, table: collection.definition, rows: [row] });
  }

  addLookup(collection: CapturedCollection, event: DocumentEvent): void {
    const wanted: WantedDocuments = this.wanted.get(collection) ?? new Map();
    this.wanted.set(collection, wanted);
    const key = readEventKey(event);
    const text = printKey(key);
    const known = wanted.get(text);
    if (known) known.isWritten ||= event.kind === 'write';
    if (known) return;
    // The bytes are copied, so that they do not keep the server's whole reply in memory.
    wanted.set(text, { key, keyBytes: Buffer.from(event.key), isWritten: event.kind === 'write' });
    this.size.add(event.key);
  }

  /** Empties the buffer. What is looked up is newer than any event, so it must come after the pages. */
  take(): { pages: RowChanges[]; lookups: [CapturedCollection, WantedDocuments][] } {
    const taken = { pages: [...this.pages.values()].flat(), lookups: [...this.wanted] };
    this.pages.clear();
    this.wanted.clear();
    this.size.reset();
    return taken;
  }
}
