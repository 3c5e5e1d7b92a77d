import { areSpellings, checkFormatVersion } from '@millrace/core';
import type { Spelling } from './cell-format.js';

const NOTE = 'csv-spellings';
const FORMAT_VERSION = 1;

type SpellingEntry = readonly [key: string, spelling: Spelling];

function readEntries(notes: ReadonlyMap<string, string> | undefined): readonly SpellingEntry[] {
  const note = notes?.get(NOTE);
  if (note === undefined) return [];
  const { formatVersion, columns } = JSON.parse(note) as { formatVersion: number; columns: SpellingEntry[] };
  checkFormatVersion('The record of how CSV columns are spelt', formatVersion, FORMAT_VERSION);
  return columns;
}

/** How a resource's columns spelt their dates and numbers in earlier loads. */
export class StoredSpellings {
  private readonly stored: readonly SpellingEntry[];

  constructor(private readonly notes: Map<string, string> | undefined) {
    this.stored = readEntries(notes);
  }

  get(key: string): Spelling | undefined {
    const entry =
      this.stored.find(([other]) => other === key) ?? this.stored.find(([other]) => areSpellings(other, key));
    return entry?.[1];
  }

  /** Saves spellings for the next load, which sees them if this one commits. */
  save(found: readonly SpellingEntry[]): void {
    const changed = found.filter(([key, spelling]) => this.get(key) !== spelling);
    if (changed.length === 0) return;
    const columns = new Map([...readEntries(this.notes), ...changed]);
    this.notes?.set(NOTE, JSON.stringify({ formatVersion: FORMAT_VERSION, columns: [...columns] }));
  }
}
