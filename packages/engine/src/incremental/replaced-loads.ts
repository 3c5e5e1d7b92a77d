// A row need not name its file, but it names its load. So under `onChange: 'replace'` the loads of a rewritten file go
// whole, and the other files that had rows in them load again.
import { PipelineError } from '@millrace/core';
import type { SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';
import type { FileMemory } from './file-memory.js';

function cannotReplace(url: string, cause: string): PipelineError {
  return new PipelineError(
    'FILE_CHANGED',
    `${url} was rewritten, and onChange: 'replace' cannot find its old rows: ${cause}. ` +
      `Load the table anew with refresh: true, or keep both versions with onChange: 'append'.`,
  );
}

/** Adds the loads that share a file with those given. A file that has grown has rows in several. */
function addLinkedLoads(rewrittenByLoad: Map<string, string>, memory: FileMemory): void {
  const links = new Map<string, Set<string>>();
  const link = (from: string, to: string): unknown => links.set(from, (links.get(from) ?? new Set<string>()).add(to));
  for (const url of memory.urls) {
    const [first = '', ...others] = memory.get(url)?.loads ?? [];
    for (const other of others) {
      link(first, other);
      link(other, first);
    }
  }
  // The map grows while it is walked.
  for (const [load, rewritten] of rewrittenByLoad)
    for (const other of links.get(load) ?? []) if (!rewrittenByLoad.has(other)) rewrittenByLoad.set(other, rewritten);
}

export class ReplacedLoads {
  /** For each table: its loads that must go, each with a rewritten file that is the cause. */
  private readonly loads = new Map<FileMemory, Map<string, string>>();
  /** By the URL of each file that must load again: the cause, and then the listings that have had it. */
  private readonly awaited: SpillMap;

  constructor(area: SpillArea) {
    this.awaited = new SpillMap(area);
  }

  get isEmpty(): boolean {
    return this.loads.size === 0;
  }

  addRewritten(url: string, memory: FileMemory): void {
    const { loads } = memory.get(url) ?? {};
    if (!loads) throw cannotReplace(url, 'an earlier version of Millrace loaded them');
    const rewrittenByLoad = this.loads.get(memory) ?? new Map<string, string>();
    this.loads.set(memory, rewrittenByLoad);
    for (const load of loads) if (!rewrittenByLoad.has(load)) rewrittenByLoad.set(load, url);
  }

  /** Marks the loads as stale, and forgets every file that had rows in them. */
  forgetFiles(): void {
    for (const [memory, rewrittenByLoad] of this.loads) {
      addLinkedLoads(rewrittenByLoad, memory);
      for (const load of rewrittenByLoad.keys()) memory.staleLoads.add(load);
      for (const url of memory.urls) {
        const [load = ''] = memory.get(url)?.loads ?? [];
        const rewritten = rewrittenByLoad.get(load);
        if (rewritten === undefined) continue;
        this.awaited.set(url, [rewritten]);
        memory.forget(url);
      }
    }
  }

  /** Passes a listing on, and throws at its end if it lacked a file that must load again. `name` tells it from others. */
  async *checkListing<File extends { url: string }>(listing: AsyncIterable<File>, name: string): AsyncGenerator<File> {
    const { awaited } = this;
    for await (const file of listing) {
      if (awaited.has(file.url)) awaited.add(file.url, [name]);
      yield file;
    }
    for (const url of awaited.keys()) {
      const [rewritten = '', ...listings] = awaited.get(url);
      if (listings.includes(name)) continue;
      const advice = `For the future, give the reader a "fileColumn"`;
      throw cannotReplace(rewritten, `they loaded together with those of ${url}, which is gone. ${advice}`);
    }
  }
}
