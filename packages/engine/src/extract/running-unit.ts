import { PipelineError, type Page, type ResourceId, type Sink, type Unit } from '@millrace/core';
import { setMaxListeners } from 'node:events';
import type { Catalog } from '../catalog.js';
import type { Cursor } from '../incremental/cursor.js';
import type { FileMemory } from '../incremental/file-memory.js';
import { specsOf } from '../run/check-units.js';
import type { Session } from '../run/session.js';
import type { OutputContext, PackageOutput } from './package-output.js';
import { PageReader, untilAborted, withinGrace } from './page-reader.js';
import { ResourceWriter } from './resource-writer.js';
import { RunningResource } from './running-resource.js';

export type Writers = ReadonlyMap<RunningResource, ResourceWriter>;

/** One unit from its first page to its last, however many packages that takes. */
export class RunningUnit {
  readonly id: ResourceId;
  reader: PageReader;
  private readonly newReader: () => PageReader;
  private readonly cursor: Cursor | undefined;
  private readonly follow = (): void => this.stop.abort(this.session.signal.reason);

  private constructor(
    readonly unit: Unit,
    private readonly resources: readonly RunningResource[],
    private readonly session: Session,
    private readonly stop: AbortController,
  ) {
    const { validate, table, selected } = unit.resource.options;
    const direct = unit.transformers.length === 0 && !validate && typeof table !== 'function' && selected !== false;
    const root = resources[0]!;
    this.id = { source: unit.source, resource: unit.resource.name };
    this.cursor = root.progress.cursorFor('');
    this.newReader = () =>
      new PageReader(() => unit.read(root.contextFor(this.cursor), root.readContext(direct, this.cursor)), stop.signal);
    this.reader = this.newReader();
    session.signal.throwIfAborted();
    session.signal.addEventListener('abort', this.follow);
  }

  /** Reads the unit's state. None of the user's code runs yet. */
  static async start(unit: Unit, catalog: Catalog, session: Session): Promise<RunningUnit> {
    const stop = new AbortController();
    // Every query, page and call of the unit may listen to it at once.
    setMaxListeners(0, stop.signal);
    const resources: RunningResource[] = [];
    for (const spec of specsOf(unit))
      resources.push(await RunningResource.start(spec, unit.source, catalog, session, stop.signal));
    return new RunningUnit(unit, resources, session, stop);
  }

  get isDone(): boolean {
    return this.reader.isDone && !this.files.hasMore;
  }

  /** Writes the unit's rows into a package: all of them, or those up to the next `commitEvery`. On failure, it has stopped writing. */
  async fill(output: PackageOutput, context: OutputContext): Promise<Writers> {
    const writers: Writers = new Map(
      this.resources.map((resource, index) => [
        resource,
        new ResourceWriter(resource, output, context, index === 0 ? this.cursor : undefined),
      ]),
    );
    if (this.reader.isDone) this.reader = this.newReader();
    for (const resource of this.resources) resource.beginTurn();
    const filling = this.pour(writers);
    try {
      await untilAborted(filling, this.stop.signal);
      return writers;
    } catch (error) {
      this.stop.abort(error);
      await Promise.all([withinGrace(filling), this.reader.close()]);
      await Promise.all([...writers.values()].map((writer) => writer.settle()));
      throw error;
    }
  }

  async close(): Promise<void> {
    this.session.signal.removeEventListener('abort', this.follow);
    if (!this.isDone) this.stop.abort();
    await this.reader.close();
    await withinGrace(this.files.close());
    await this.releaseScratch();
  }

  private get files(): FileMemory {
    return this.resources[0]!.progress.files;
  }

  private async releaseScratch(): Promise<void> {
    for (const resource of this.resources) await resource.releaseScratch();
  }

  private async *acceptedPages(writer: ResourceWriter): AsyncGenerator<Page> {
    const { meter } = this.session;
    const { commitEvery = Infinity } = this.unit.resource.options.incremental ?? {};
    while ((writer.rows < commitEvery || this.files.hasRounds) && !this.reader.isDone) {
      const page = await meter.time('sourceSeconds', () => this.reader.next());
      if (this.files.hasRounds && !this.files.isUsed) {
        throw new PipelineError(
          'INVALID_OPTION',
          '"commitEvery" needs a "cursor" with a "rowOrder", or a resource that returns filesystem({ incremental: true }).',
        );
      }
      if (page) {
        const accepted = await writer.write(page);
        const offered = performance.now();
        yield accepted;
        meter.backpressureSeconds += (performance.now() - offered) / 1000;
      }
      if (this.cursor?.isExhausted) await this.reader.stop();
    }
  }

  private async pour(writers: Writers): Promise<void> {
    const named = (name: string | undefined): RunningResource => this.resources.find(({ spec }) => spec.name === name)!;
    const pages = this.acceptedPages(writers.get(this.resources[0]!)!);
    const sink: Sink = {
      call: (name, parent) => named(name).call(parent, named(named(name).spec.from).spec),
      write: (name, page) => writers.get(named(name))!.write(page),
    };
    if (this.unit.transform) await this.unit.transform(pages, sink, this.stop.signal);
    else while (!(await pages.next()).done);
    for (const [{ progress }, writer] of writers) {
      await writer.finish();
      // Files that a cursor left unread, or whose rows are still to come, are offered again, and the cursor sorts them out.
      if (progress.files !== this.files || (this.reader.isDone && !this.cursor?.isExhausted))
        progress.files.noteRead(writer.rows);
    }
    if (this.reader.isDone) await this.releaseScratch();
  }
}
