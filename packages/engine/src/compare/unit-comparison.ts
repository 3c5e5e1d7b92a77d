// Compares a unit's source with its tables: reads the one, then the others, and gives the keys at which they differ.
import { PipelineError, splitBudget, type ComparisonHint, type Settings } from '@millrace/core';
import { PackageFiles } from '../extract/output/package-files.js';
import { PackageOutput } from '../extract/output/package-output.js';
import { StorageRoom } from '../extract/output/storage-room.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import type { PageScreening } from '../extract/screening/page-screening.js';
import { newLoadId } from '../packages/load-id.js';
import { createEntries, type ComparedRows } from './compared-rows.js';
import { ENTRY } from './entry-file.js';
import type { KeyChecksums } from './key-checksums.js';
import type { Difference } from './key-tally.js';
import { Ledger } from './ledger.js';
import { startRereading, type CompareDependencies, type ReadingGaps } from './reread.js';
import { spellStoredKey } from './table-key.js';
import type { UnitTables } from './unit-tables.js';

export interface TableDifferences {
  readonly table: ComparedRows;
  readonly differences: readonly Difference[];
}

/** For a comparison of keys alone: what lets the source give less. */
export interface KeyListing {
  /** The paths that the source must give. Absent if it must give whole rows. */
  readonly paths: readonly string[] | undefined;
  readonly createChecksums: () => KeyChecksums | undefined;
}

/** One table's keys: all, or those in some buckets. */
export interface Share {
  readonly table: ComparedRows;
  readonly buckets?: readonly number[];
}

/** What an entry takes in memory while its key is looked at. */
const TALLY_BYTES = 256;
/** The share of `storageLimit` for the entries. The source and the mending loads need the rest. */
const STORAGE_SHARE = 1 / 3;

/** `sharers` is the number of ledgers that may be open at once. */
export function createLedger({ table, buckets }: Share, sharers: number, settings: Settings): Ledger {
  const limits = {
    folder: settings.scratchDir,
    bytes: (settings.storageLimit * STORAGE_SHARE) / sharers,
    entries: splitBudget(settings).buffer / TALLY_BYTES,
  };
  return new Ledger(table.key, limits, buckets);
}

/** Gives the smaller shares to compare, for a ledger that has overflowed. */
export function splitLedger({ table, buckets }: Share, ledger: Ledger): Share[] {
  if (buckets?.length === 1)
    throw new PipelineError(
      'LIMIT_EXCEEDED',
      `The keys of "${table.name}" cannot be compared within the "storageLimit". Raise it.`,
    );
  return ledger.splitUnbalanced().map((smaller) => ({ table, buckets: smaller }));
}

export class UnitComparison {
  private gaps: ReadingGaps = { isCutShort: false, hasUnreadableRows: false };
  /** Whether the source has shown that it is not hiding all its rows. */
  private isVisible = false;

  constructor(
    readonly tables: UnitTables,
    private readonly services: CompareDependencies,
    private readonly listing?: KeyListing,
  ) {}

  /** Yields the differences in batches. The tables may be mended between two of them. */
  findDifferences(): AsyncGenerator<TableDifferences> {
    return this.compare(undefined);
  }

  /** Throws unless a key that the last reading lacked is surely gone from the source. */
  checkMayDelete(table: ComparedRows): void {
    const refuse = (problem: string, advice: string): PipelineError =>
      new PipelineError(
        'INVALID_SOURCE',
        `No row of "${table.name}" was deleted, since ${problem}. ${advice}, or set deletes: 'keep'.`,
      );
    const lookalike = table.stored?.lookalike;
    if (lookalike) {
      const other = `${lookalike.source}.${lookalike.resource}`;
      throw refuse(`nothing tells this resource's rows from those of "${other}"`, 'Give each its own "table"');
    }
    if (table.stored?.hidesCursor)
      throw refuse('its rows do not show which lie before "initialValue", where the source is not read', 'Remove that');
    if (this.gaps.isCutShort) throw refuse('a limit ended the reading before all keys were seen', 'Remove the limit');
    if (this.gaps.hasUnreadableRows) throw refuse('the source has rows whose keys cannot be read', 'Mend those rows');
    if (table.keyedRows > 0) return;
    if (table.keylessRows > 0)
      throw refuse(`no row of the source has "${table.key.paths.join('" or "')}"`, 'Correct the key');
    if (this.isVisible) return;
    const advice =
      'If it is really empty, run it once with refresh: true, which empties the table. Otherwise grant access';
    throw refuse('the source shows no rows at all, as it may when a permission is lost', advice);
  }

  private async *compare(share: Share | undefined): AsyncGenerator<TableDifferences> {
    const ledgers = new Map<ComparedRows, Ledger>();
    const findLedger = (table: ComparedRows): Ledger | undefined => {
      if (share && share.table !== table) return undefined;
      const sharers = share ? 1 : this.tables.tables.length;
      const ledger = ledgers.get(table) ?? createLedger(share ?? { table }, sharers, this.services.settings);
      ledgers.set(table, ledger);
      return ledger;
    };
    const leftOver: Share[] = [];
    try {
      const checksums = this.listing?.createChecksums();
      await this.readSource(findLedger, checksums);
      for (const table of this.tables.tables) {
        const ledger = findLedger(table);
        if (!ledger || checksums?.areAllEqual) continue;
        await table.readStored((block) => ledger.add(block), checksums?.storedCondition);
        if (table.key.link) await this.ignoreUnaskedParents(table, ledger);
        if (ledger.hasOverflowed) leftOver.push(...splitLedger(share ?? { table }, ledger));
        for await (const differences of ledger.findDifferences()) {
          this.services.signal.throwIfAborted();
          yield { table, differences };
        }
        ledger.close();
      }
    } finally {
      for (const ledger of ledgers.values()) ledger.close();
    }
    for (const smaller of leftOver) yield* this.compare(smaller);
  }

  private async readSource(
    findLedger: (table: ComparedRows) => Ledger | undefined,
    checksums: KeyChecksums | undefined,
  ): Promise<void> {
    const { tables, services } = this;
    const hint: ComparisonHint = {
      paths: this.listing?.paths,
      narrow: checksums && ((source) => checksums.narrow(source)),
      confirmVisible: () => (this.isVisible = true),
    };
    const inspect = async (resource: RunningResource, screening: PageScreening): Promise<void> => {
      for (const [table, indices] of await tables.splitRows(resource.plan, screening)) {
        const ledger = findLedger(table);
        ledger?.add(table.enterRows(screening, indices, resource));
        if (screening.failedPlaces.size > 0) ledger?.add(table.enterBadRows(screening));
      }
      for (const table of resource.plan.parent ? [] : tables.followers)
        findLedger(table)?.add(table.enterParents(screening, resource));
    };
    for (const table of tables.tables) table.resetCounts();
    const { running, gaps } = await startRereading(tables.unit, tables.catalog, hint, services);
    try {
      for (const resource of running.resources)
        resource.inspector = { isReadOnly: true, inspect: (screening) => inspect(resource, screening) };
      const loadId = newLoadId(undefined);
      while (!running.isDone) await running.fill(this.createIdleOutput(loadId), loadId);
    } finally {
      await running.close();
    }
    this.gaps = gaps;
    this.isVisible ||= checksums?.hasSourceRows === true;
  }

  /** A unit needs an output to be read. Under a read-only inspector it writes no file there. */
  private createIdleOutput(loadId: string): PackageOutput {
    const { services } = this;
    const { settings, abilities, meter } = services;
    const files = new PackageFiles(settings.scratchDir, meter, settings);
    const context = { settings, abilities, catalog: this.tables.catalog, refresh: false, warn: () => {} };
    return new PackageOutput(files, new StorageRoom(loadId, files, services, false), context);
  }

  /** The followers of a stored row that the source is not asked for stay with it. */
  private async ignoreUnaskedParents(follower: ComparedRows, ledger: Ledger): Promise<void> {
    const root = await this.tables.openRoot();
    await root?.stored?.readUnaskedKeys(root.keyParts, root.boundary, (keys) => {
      const texts = keys.flatMap((key) => spellStoredKey(root.keyParts, key));
      ledger.add(createEntries(new Uint8Array(texts.length).fill(ENTRY.ignored), follower.hashLinks(texts).keys));
    });
  }
}
