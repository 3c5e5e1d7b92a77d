// Replays rows into tables that append incremental files. Each file's record says which loads have its rows. That shows
// whether the file was read again, and must gain the replay's load, so that a rewritten file replaces those rows too.
import type { SeenEntry } from '@millrace/core';
import { posix } from 'node:path';
import { unescape } from 'node:querystring';
import type { Position } from '../incremental/position.js';
import { adviseRefresh } from '../incremental/restart.js';
import { valueAt } from '../normalize/values/plain-values.js';
import { SpillMap } from '../spill/spill-map.js';
import type { StoredBadRow } from './stored-quarantine.js';

export class ReplayedFiles {
  /** The URLs of the files whose records have changed. */
  private readonly changedUrls = new Set<string>();
  /** By the last part of their path, the URLs of all remembered files. */
  private urlsByName: SpillMap | undefined;

  /** `positions` are those of the appending tables in the files of the unit's resource. */
  constructor(private readonly positions: readonly Position[]) {}

  /** Says why a row must stay in the quarantine, if it must. */
  judge(stored: StoredBadRow): string | undefined {
    const url = this.findUrl(stored) ?? '';
    const unclear = this.positions.find(({ files }) => files.get(url)?.loads?.at(-1) !== stored.loadId);
    if (!unclear) return undefined;
    return (
      `"${unclear.table.name}" appends, and may have read the row's file again since. ` +
      `Mend the file or your code, and ${adviseRefresh(unclear.table.name)}. Then clear the quarantine.`
    );
  }

  /** Notes that a row which `judge` has passed is in the load `loadId`. */
  note(stored: StoredBadRow, row: unknown, loadId: string): void {
    const url = this.findUrl(stored) ?? '';
    for (const { files } of this.positions) {
      const record = files.get(url);
      if (!record?.loads) continue;
      const namesFile = record.fileColumn !== undefined && valueAt(row, record.fileColumn) === url;
      // The load that read the file stays last, so that its other bad rows can still be replayed.
      const loads = [...new Set([loadId, ...record.loads])];
      files.remember(url, { ...record, loads, fileColumn: namesFile ? record.fileColumn : undefined });
      this.changedUrls.add(url);
    }
  }

  /** Gives the changed records of a resource's table, as `_mr_seen` holds them. */
  listEntries(resource: string): SeenEntry[] {
    const own = this.positions.filter(({ table }) => table.name === resource);
    return own.flatMap(({ files }) => [...this.changedUrls].flatMap((url) => files.listEntries(url)));
  }

  /** A position starts with a file's URL or its path in the bucket, as in `may/a.csv, line 7`. That may have a comma too. */
  private findUrl({ position }: StoredBadRow): string | undefined {
    const labels = [...position.matchAll(/, /g)].map(({ index }) => position.slice(0, index));
    const [url, ...others] = labels.flatMap((label) => this.listUrls(label));
    return others.length === 0 ? url : undefined;
  }

  private listUrls(label: string): readonly string[] {
    const [position] = this.positions;
    if (!position) return [];
    if (position.files.get(label)) return [label];
    if (!this.urlsByName) {
      this.urlsByName = new SpillMap(position.area);
      for (const url of position.files.urls) this.urlsByName.add(posix.basename(unescape(url)), [url]);
    }
    return this.urlsByName.get(posix.basename(label)).filter((url) => unescape(url).endsWith(`/${label}`));
  }
}
