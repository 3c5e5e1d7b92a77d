import {
  createStandaloneContext,
  toRowsPage,
  type AcceptedPage,
  type Page,
  type ResourceContext,
  type TransformerCall,
  type TransformerSink,
  type Unit,
} from '@millrace/core';
import { toUserContent, type UserPage } from '@millrace/streams';

interface Hooks {
  signal?: AbortSignal;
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
  { signal = new AbortController().signal, write }: Hooks = {},
): Promise<Outcome> {
  const outcome: Outcome = { rows: {}, pages: {}, warnings: [] };
  const context: ResourceContext = {
    incremental: { startValue: undefined, endValue: undefined },
    state: {},
    signal,
    log: () => undefined,
  };
  const read = createStandaloneContext({
    signal,
    hints: { isDirect: true },
    report: { warn: (message) => void outcome.warnings.push(message) },
  });
  async function accept(resource: string, page: Page): Promise<AcceptedPage> {
    const accepted = ((await write?.(resource, page)) ?? page) as UserPage;
    (outcome.pages[resource] ??= []).push(accepted);
    for (const row of toRowsPage(accepted).rows) (outcome.rows[resource] ??= []).push(row);
    return { page: accepted };
  }
  const callWith = (input: unknown, position?: string): TransformerCall => ({
    input,
    isTracked: false,
    position: () => position,
    invocations: () => [{ context, read, end: async () => {} }],
  });
  const batched = units.flatMap(({ transformers }) =>
    transformers.filter(({ batch }) => batch).map(({ name }) => name),
  );
  const sink: TransformerSink = {
    calls(transformer, { page }) {
      const { rows, locate } = toRowsPage(page);
      if (!batched.includes(transformer)) return rows.map((row, index) => callWith(row, locate?.(index)));
      return rows.length > 0 ? [callWith(toUserContent(page))] : [];
    },
    write: accept,
  };
  async function* written(unit: Unit): AsyncGenerator<AcceptedPage> {
    for await (const page of unit.read(context, read)) yield await accept(unit.resource.name, page);
  }
  for (const unit of units) {
    if (unit.transform) await unit.transform(written(unit), sink, signal);
    else for await (const _page of written(unit));
  }
  return outcome;
}
