import { rootNameOf, type Page, type ResourceId, type ResourceSpec, type Sink, type Unit } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { Catalog } from '../catalog.js';
import type { Cursor } from '../incremental/cursor.js';
import { forgottenStates, warnOfLostTables } from '../incremental/emptied-tables.js';
import { newLoadId } from '../packages/load-id.js';
import { countRows, PACKAGE_FORMAT_VERSION, type Manifest, type PackageWrite } from '../packages/manifest.js';
import type { LoadPackage, SealedPackage } from '../packages/store.js';
import { specsOf, twoReplace } from '../run/check-units.js';
import { failureOf } from '../run/failure.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { PackageOutput, type OutputContext } from './package-output.js';
import { PageReader, untilAborted, withinGrace } from './page-reader.js';
import { ResourceWriter } from './resource-writer.js';
import { RunningResource } from './running-resource.js';

function changesAnything({ parts, schema, base, truncate, disposition }: PackageWrite): boolean {
  return countRows(parts[0]!) > 0 || truncate || disposition === 'scd2' || !isDeepStrictEqual(schema, base);
}

/** One unit from its first page to its last package. */
class UnitExtraction {
  readonly reader: PageReader;
  private readonly root: RunningResource;
  private readonly cursor: Cursor | undefined;
  private readonly id: ResourceId;

  constructor(
    private readonly unit: Unit,
    private readonly units: readonly Unit[],
    private readonly resources: readonly RunningResource[],
    private readonly session: Session,
    private readonly stop: AbortController,
  ) {
    const { validate, table, selected } = unit.resource.options;
    const direct = unit.transformers.length === 0 && !validate && typeof table !== 'function' && selected !== false;
    this.id = { source: unit.source, resource: unit.resource.name };
    this.root = resources[0]!;
    this.cursor = this.root.progress.cursorFor('');
    this.reader = new PageReader(() => unit.read(this.root.contextFor(this.cursor), this.root.readContext(direct)), stop.signal);
  }

  /** Gives `undefined` when there was nothing to commit. */
  async nextPackage(catalog: Catalog, after: string | undefined): Promise<SealedPackage | undefined> {
    const { store, recorder, settings, abilities } = this.session;
    const loadId = newLoadId(after);
    return recorder.timed('extract', this.id, loadId, async () => {
      const draft = await store.create(loadId);
      const context: OutputContext = { settings, abilities, catalog, truncates: (spec, table) => this.truncates(spec, table), warn: (name, text) => recorder.warn(name, text) };
      const output = new PackageOutput(draft.folder, context);
      const writers = new Map(this.resources.map((resource) => [resource.spec.name, new ResourceWriter(resource, output, context, resource === this.root ? this.cursor : undefined)]));
      const filling = this.fill(writers).then(() => this.manifestOf(draft, output, writers, catalog));
      try {
        const manifest = await untilAborted(filling, this.stop.signal);
        if (manifest.writes.length > 0 || manifest.states.length > 0 || manifest.idempotencyKey) {
          recorder.hold(manifest);
          return await store.seal(draft, manifest, 'extracted');
        }
        recorder.count(manifest);
        await store.remove(draft);
        return undefined;
      } catch (error) {
        this.stop.abort(error);
        await Promise.all([withinGrace(filling), this.reader.close()]);
        await Promise.all([...writers.values()].map((writer) => writer.settle()));
        await output.settle();
        // The next run sweeps up what cannot be removed now.
        await store.remove(draft).catch(() => {});
        throw error;
      }
    });
  }

  private async *acceptedPages(writer: ResourceWriter): AsyncGenerator<Page> {
    const { commitEvery = Infinity } = this.unit.resource.options.incremental ?? {};
    while (writer.rows < commitEvery && !this.reader.isDone) {
      const page = await this.reader.next();
      if (page) yield await writer.write(page);
      if (this.cursor?.isExhausted) await this.reader.stop();
    }
  }

  private async fill(writers: ReadonlyMap<string, ResourceWriter>): Promise<void> {
    const pages = this.acceptedPages(writers.get(this.id.resource)!);
    if (!this.unit.transform) {
      while (!(await pages.next()).done);
      return;
    }
    const named = (name: string | undefined): RunningResource => this.resources.find(({ spec }) => spec.name === name)!;
    const sink: Sink = {
      call: (name, parent) => named(name).call(parent, named(named(name).spec.from).spec),
      write: (name, page) => writers.get(name)!.write(page),
    };
    await this.unit.transform(pages, sink, this.stop.signal);
  }

  private truncates({ options }: ResourceSpec, table: string): boolean {
    const label = `${this.id.source}.${this.id.resource}`;
    const emptier = this.session.emptied.get(table.toLowerCase());
    if (options.writeDisposition !== 'replace') return this.session.options.refresh === true && emptier === undefined;
    if (emptier !== undefined && emptier !== label) throw twoReplace(table, emptier, label);
    return true;
  }

  private async manifestOf({ loadId }: LoadPackage, output: PackageOutput, writers: ReadonlyMap<string, ResourceWriter>, catalog: Catalog): Promise<Manifest> {
    const tables = new Map<string, string[]>();
    for (const [name, writer] of writers) tables.set(name, await writer.finish());
    const writes = (await output.finish()).filter(changesAnything);
    const written = new Set(writes.map(({ schema }) => rootNameOf(schema)));
    const states = this.resources.flatMap(({ spec, progress }) => progress.checkpoint(loadId, tables.get(spec.name)!.filter((table) => written.has(table)), writes.length > 0) ?? []);
    return {
      formatVersion: PACKAGE_FORMAT_VERSION,
      loadId,
      ...this.id,
      // Only the last piece says that the work is done.
      idempotencyKey: this.reader.isDone ? this.session.options.idempotencyKey : undefined,
      resources: Object.fromEntries([...writers].map(([name, writer]) => [name, writer.counts])),
      writes,
      states: [...states, ...(this.session.options.refresh ? forgottenStates(this.unit, this.units, writes, catalog, this.session) : [])],
    };
  }
}

/**
 * Extracts one of a run's `units` into packages: one, or one for each `commitEvery`. The source waits while the caller handles each.
 * `pending` holds the packages that have not loaded yet, and the caller adds to it those that it leaves so.
 */
export async function* extractUnit(unit: Unit, units: readonly Unit[], session: Session, pending: readonly Manifest[]): AsyncGenerator<SealedPackage> {
  const id = { source: unit.source, resource: unit.resource.name };
  const fromDestination = <Result>(work: () => Promise<Result>): Promise<Result> =>
    withRetries(session, id.resource, work).catch((error: unknown) => Promise.reject(failureOf(error, 'DESTINATION_FAILED')));
  const readCatalog = (): Promise<Catalog> => fromDestination(() => Catalog.read(session.client, pending));
  const { idempotencyKey } = session.options;
  let catalog = await readCatalog();
  session.recorder.count({ source: unit.source, resources: Object.fromEntries(specsOf(unit).map(({ name }) => [name, {}])) });
  if (idempotencyKey && (await fromDestination(() => catalog.hasCommitted(id, idempotencyKey)))) return;
  warnOfLostTables(unit, catalog, session);
  // Ids tell which of two snapshots is newer, so ours must follow that of a machine whose clock is ahead.
  const [latest] = await fromDestination(() => session.client.readLoads({ ...id, limit: 1 }));

  const stop = new AbortController();
  const follow = (): void => stop.abort(session.signal.reason);
  session.signal.throwIfAborted();
  session.signal.addEventListener('abort', follow);
  let extraction: UnitExtraction | undefined;
  try {
    const resources: RunningResource[] = [];
    for (const spec of specsOf(unit)) resources.push(await fromDestination(() => RunningResource.start(spec, unit.source, catalog, session, stop.signal)));
    extraction = new UnitExtraction(unit, units, resources, session, stop);
    for (;;) {
      const sealed = await extraction.nextPackage(catalog, [latest, pending.at(-1)].flatMap((load) => load?.loadId ?? []).sort().at(-1));
      if (sealed) yield sealed;
      for (const { truncate, schema } of sealed?.manifest.writes ?? []) if (truncate) session.emptied.set(rootNameOf(schema).toLowerCase(), `${id.source}.${id.resource}`);
      if (extraction.reader.isDone) return;
      catalog = await readCatalog();
    }
  } finally {
    session.signal.removeEventListener('abort', follow);
    // The source is still open only if a piece failed to load.
    if (extraction && !extraction.reader.isDone && !stop.signal.aborted) {
      stop.abort();
      await extraction.reader.close();
    }
  }
}
