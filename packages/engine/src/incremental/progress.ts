import {
  keyList,
  PipelineError,
  type ResourceId,
  type ResourceOptions,
  type ResourceState,
  type SeenEntry,
} from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { PackageState } from '../packages/manifest.js';
import { isNull, valueAt } from '../schema/values.js';
import { Cursor, type CursorPortion } from './cursor.js';
import { FileMemory, isFileEntry } from './file-memory.js';
import { canonicalText } from './row-hash.js';
import { parseState, printState, type StateDocument, type StoredCursor } from './state.js';

/** The scope of the cursor that a transformer keeps for one row of its parent. */
export function scopeOfParent(parent: unknown, options: ResourceOptions): string {
  if (Array.isArray(parent))
    throw new PipelineError(
      'INVALID_OPTION',
      'An incremental transformer keeps a cursor for each row of its parent, so it cannot have batch: true.',
    );
  const values = keyList(options.primaryKey).map((path) => {
    const value = valueAt(parent, path);
    if (isNull(value))
      throw new PipelineError(
        'BAD_ROW',
        `A parent row has no "${path}", so this transformer cannot keep a cursor for it.`,
      );
    return value;
  });
  return canonicalText(values);
}

/** What one shard did to a resource's progress, as JSON. */
export interface Portion {
  readonly cursors: readonly (readonly [scope: string, cursor: CursorPortion])[];
  /** Absent unless it read incremental files. */
  readonly files?: readonly SeenEntry[];
  /** Those that it changed. */
  readonly notes: readonly (readonly [name: string, note: string])[];
  readonly changesState: boolean;
  /** A state document with its `ctx.state`, if that has changed and is kept. */
  readonly state?: string;
}

/** How far one resource has come: its cursors, its files and the user's state, from the start of a run through its commits. */
export class Progress {
  /** The user's `ctx.state`. */
  state: Record<string, unknown>;
  readonly notes: Map<string, string>;
  readonly files: FileMemory;
  /** The root tables that the resource has written, in any run. */
  tables: readonly string[];
  private readonly cursors = new Map<string, Cursor>();
  private readonly seen = new Map<string, string[]>();
  private readonly keepsState: boolean;
  private readonly storedCursor: StoredCursor | undefined;
  private readonly stored: StateDocument;
  private saved: { text: string; loadId: string | null };
  /** Whether the next commit starts the resource anew. */
  private resets: boolean;
  private hasFiles: boolean;

  constructor(
    private readonly id: ResourceId,
    private readonly options: ResourceOptions,
    stored: ResourceState | undefined,
    seen: readonly SeenEntry[],
    private readonly refresh: boolean,
    signal: AbortSignal,
    private readonly warn: (message: string) => void,
  ) {
    const { incremental, writeDisposition } = options;
    this.stored = parseState(stored);
    this.saved = { text: printState(this.stored), loadId: stored?.loadId ?? null };
    this.keepsState = incremental?.endValue === undefined;
    this.resets = refresh || writeDisposition === 'replace';
    this.tables = this.stored.tables;
    this.state = refresh ? {} : parseState(stored).state;
    this.storedCursor = this.resets ? undefined : this.stored.cursor;
    this.hasFiles = !this.resets && this.stored.hasFiles === true;
    this.notes = new Map(Object.entries((!refresh && this.stored.notes) || {}));
    const remembersFiles = this.keepsState && writeDisposition !== 'replace';
    this.files = new FileMemory(options, remembersFiles && this.hasFiles ? seen : [], remembersFiles, signal, warn);
    if (!this.storedCursor || incremental?.cursor === undefined || !this.keepsState) return;
    const { path, direction } = this.storedCursor;
    if (path !== incremental.cursor || direction !== (incremental.direction ?? 'asc')) {
      throw new PipelineError(
        'INVALID_OPTION',
        `The stored cursor is "${path}", moving '${direction}', and says nothing about the new one. Put it back, or load anew with refresh: true.`,
      );
    }
    for (const [scope, hash] of seen.filter((entry) => !isFileEntry(entry)))
      (this.seen.get(scope) ?? this.seen.set(scope, []).get(scope)!).push(hash);
  }

  cursorFor(scope: string): Cursor | undefined {
    if (this.options.incremental?.cursor === undefined) return undefined;
    if (!this.cursors.has(scope)) {
      const stored = this.keepsState ? this.storedCursor?.values[scope] : undefined;
      this.cursors.set(scope, new Cursor(this.options, stored, this.seen.get(scope) ?? [], this.warn));
      this.seen.delete(scope);
    }
    return this.cursors.get(scope);
  }

  /** The state to commit with a load that writes `tables`, or `undefined` if the stored one still stands. */
  checkpoint(loadId: string, tables: readonly string[], unitWrites: boolean): PackageState | undefined {
    this.tables = [...new Set([...this.tables, ...tables])];
    const changes = [...(this.keepsState ? this.cursors : [])].map(([scope, cursor]) => ({
      scope,
      ...cursor.takeSeen(),
    }));
    const state = this.keepsState ? this.state : this.refresh ? {} : this.stored.state;
    const files = this.files.takeChanges();
    this.hasFiles ||= files.added.length > 0;
    const notes = this.notes.size > 0 ? Object.fromEntries(this.notes) : undefined;
    const text = printState({
      tables: this.tables,
      cursor: this.currentCursor(),
      hasFiles: this.hasFiles || undefined,
      notes,
      state,
    });
    const addSeen = changes
      .flatMap(({ scope, hashes }) => hashes.map((hash): SeenEntry => [scope, hash]))
      .concat(files.added);
    const { resets, saved } = this;
    const clearsSeen = resets && (this.stored.cursor ?? this.stored.hasFiles) !== undefined;
    const isIncremental = this.options.incremental !== undefined || this.files.isUsed;
    // Rows that were picked by a cursor or by state are right only after the load that those came from.
    const dependsOnState =
      !resets && this.keepsState && (isIncremental || Object.keys({ ...this.stored.state, ...state }).length > 0);
    // Such rows, and those of a refresh, carry their state even when it is unchanged: it may have changed by the time they load.
    const isTiedToRows = unitWrites && (dependsOnState || (resets && this.refresh));
    if (text === saved.text && addSeen.length === 0 && !clearsSeen && !isTiedToRows) return undefined;
    this.saved = { text, loadId };
    this.resets = false;
    return {
      ...this.id,
      state: text,
      clearSeen: resets
        ? 'all'
        : changes
            .filter(({ hasMoved }) => hasMoved)
            .map(({ scope }) => scope)
            .concat(files.stale),
      addSeen,
      ...(!resets && { basedOn: saved.loadId, isOptional: !dependsOnState }),
    };
  }

  /** For a shard, in place of a checkpoint. */
  portion(): Portion {
    const { state, keepsState, refresh, stored } = this;
    const changesState = !isDeepStrictEqual(state, refresh ? {} : stored.state);
    return {
      cursors: keepsState ? [...this.cursors].map(([scope, { portion }]) => [scope, portion]) : [],
      files: this.files.isUsed ? this.files.takeChanges().added : undefined,
      notes: [...this.notes].filter(([name, note]) => refresh || stored.notes?.[name] !== note),
      changesState,
      state: changesState && keepsState ? printState({ tables: [], state }) : undefined,
    };
  }

  /** Adds the next shard's portion. Gives false if one reading of all the shards would have picked other rows. */
  absorb({ cursors, files, notes, state }: Portion): boolean {
    if (files) this.files.absorb(files);
    for (const [name, note] of notes) this.notes.set(name, note);
    if (state !== undefined) this.state = parseState({ resource: this.id.resource, state }).state;
    return cursors.every(([scope, portion]) => this.cursorFor(scope)!.absorb(portion));
  }

  private currentCursor(): StoredCursor | undefined {
    const { incremental, writeDisposition } = this.options;
    if (incremental?.cursor === undefined || !this.keepsState || writeDisposition === 'replace')
      return this.storedCursor;
    const reached = [...this.cursors].flatMap(([scope, { last }]) => (last ? [[scope, last.value] as const] : []));
    const values = { ...this.storedCursor?.values, ...Object.fromEntries(reached) };
    return Object.keys(values).length === 0
      ? undefined
      : { path: incremental.cursor, direction: incremental.direction ?? 'asc', values };
  }
}
