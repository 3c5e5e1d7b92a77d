import {
  resolveSettings,
  rowsOf,
  type Page,
  type ReadContext,
  type ResourceContext,
  type Sink,
  type Unit,
} from '@millrace/core';
import type { UserPage } from '@millrace/streams';

interface Hooks {
  signal?: AbortSignal;
  admit?: (page: Page) => Page;
  /** May wait, fail, or give the page that was accepted. */
  write?: (resource: string, page: Page) => Promise<Page | void> | Page | void;
}

interface Outcome {
  rows: Record<string, unknown[]>;
  pages: Record<string, UserPage[]>;
  warnings: string[];
}

/** Plays the engine's part, and keeps what is written. */
export async function runUnits(
  units: readonly Unit[],
  { signal = new AbortController().signal, admit = (page) => page, write }: Hooks = {},
): Promise<Outcome> {
  const outcome: Outcome = { rows: {}, pages: {}, warnings: [] };
  const context: ResourceContext = {
    incremental: { startValue: undefined, endValue: undefined },
    state: {},
    signal,
    log: () => undefined,
  };
  const read: ReadContext = {
    signal,
    settings: resolveSettings(),
    direct: true,
    parallelism: 1,
    warn: (message) => void outcome.warnings.push(message),
    reject: ({ reason }) => {
      throw new Error(reason);
    },
    knownType: () => undefined,
  };
  const sink: Sink = {
    call: () => ({ context, read, admit }),
    async write(resource, page) {
      const accepted = ((await write?.(resource, page)) ?? page) as UserPage;
      (outcome.pages[resource] ??= []).push(accepted);
      for (const row of rowsOf(accepted).rows) (outcome.rows[resource] ??= []).push(row);
      return accepted;
    },
  };
  async function* written(unit: Unit): AsyncGenerator<Page> {
    for await (const page of unit.read(context, read)) yield await sink.write(unit.resource.name, page);
  }
  for (const unit of units) {
    if (unit.transform) await unit.transform(written(unit), sink, signal);
    else for await (const _page of written(unit));
  }
  return outcome;
}
