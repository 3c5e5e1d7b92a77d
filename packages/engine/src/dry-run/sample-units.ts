// Cuts a unit down to a sample of what its next run would load.
import type {
  AcceptedPage,
  ChangeLog,
  ChangeLogResource,
  ChangePage,
  CurrentTable,
  Page,
  ResourceSpec,
  TransformerSink,
  Unit,
} from '@millrace/core';
import { changeSpecs } from '../compare/mending.js';
import { exposeRows } from '../compare/reread.js';
import type { PageInspector } from '../extract/scheduling/running-resource.js';
import type { PageScreening } from '../extract/screening/page-screening.js';

const SAMPLE_ROWS = 1000;
/** Each call of a transformer may be a request to an API. */
const SAMPLE_CALLS = 20;

/** Lets through the first rows that pass a resource's cursor. */
export class RowSample implements PageInspector {
  readonly isReadOnly = false;
  private rows = 0;

  get isFull(): boolean {
    return this.rows >= SAMPLE_ROWS;
  }

  async inspect(screening: PageScreening): Promise<void> {
    for (const place of screening.places.slice(SAMPLE_ROWS - this.rows)) screening.rowTargets[place] = 0n;
    screening.removeUnwanted();
    this.rows += screening.places.length;
  }
}

async function* readUntilFull(pages: AsyncIterable<Page>, sample: RowSample): AsyncGenerator<Page> {
  for await (const page of exposeRows(pages)) {
    yield page;
    if (sample.isFull) return;
  }
}

function limitCalls<Accepted extends AcceptedPage>(sink: TransformerSink<Accepted>): TransformerSink<Accepted> {
  const counts = new Map<string, number>();
  return {
    *calls(transformer, parent) {
      for (const call of sink.calls(transformer, parent)) {
        const count = counts.get(transformer) ?? 0;
        if (count === SAMPLE_CALLS) return;
        counts.set(transformer, count + 1);
        yield call;
      }
    },
    write: (transformer, page, origins) => sink.write(transformer, page, origins),
  };
}

async function* sampleTable(current: CurrentTable): AsyncGenerator<ChangePage> {
  let left = SAMPLE_ROWS;
  for await (const { rows, fields } of current.read()) {
    yield { operation: 'insert', table: current.table, rows: rows.slice(0, left), fields };
    left -= rows.length;
    if (left <= 0) return;
  }
}

/** Reading a log makes slots and publications, and moves them on. So the sample comes from the tables themselves. */
function sampleLog(resource: ChangeLogResource): ChangeLogResource {
  return {
    name: resource.name,
    options: resource.options,
    async open(context): Promise<ChangeLog> {
      const log = await resource.open(context);
      return {
        async *read(position) {
          if (!log.readTables)
            return context.report.warn('It has no "readTables", so a dry run can read none of its rows.');
          // With a position, a log may keep a temporary copy of its slot.
          for (const table of await log.readTables(undefined)) yield* sampleTable(table);
          yield { operation: 'checkpoint', position: position ?? 'sample' };
        },
        close: () => log.close?.(),
      };
    },
  };
}

function inOnePiece(spec: ResourceSpec): ResourceSpec {
  const declared = spec.options.incremental;
  const incremental = declared?.cursor === undefined ? undefined : { ...declared, commitEvery: undefined };
  return { ...spec, options: { ...spec.options, incremental } };
}

/** The unit's resource ends once `sample` is full. Make that its inspector. */
export function sampleUnit(unit: Unit, sample: RowSample): Unit {
  const transform = unit.transform?.bind(unit);
  return {
    ...changeSpecs(unit, inOnePiece),
    changeLog: unit.changeLog && sampleLog(unit.changeLog),
    read: (context, read) => readUntilFull(unit.read(context, read), sample),
    transform: transform && ((pages, sink, signal) => transform(pages, limitCalls(sink), signal)),
  };
}
