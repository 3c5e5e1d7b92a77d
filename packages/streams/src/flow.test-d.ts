import type { RecordBatch, Table } from 'apache-arrow';
import { bufferCount, concatMap, filter, map, mergeMap, of, reduce, take, type Observable } from 'rxjs';
import { expectTypeOf } from 'vitest';
import { flow, type Flow, type Reader } from './index.js';

interface File {
  url: string;
}
interface Visit {
  id: number;
  page: string | null;
}
declare const files: Flow<File>;
declare const visits: Flow<Visit>;
declare const table: Table;
declare function readCsv<Row = Record<string, unknown>>(): Reader<File, Row>;
declare function readArrow<Row>(): Reader<File, Row, RecordBatch>;
declare function pagesOfVisits(): AsyncGenerator<Visit[]>;
declare function ids(pages: AsyncIterable<Visit[]>): AsyncGenerator<number[]>;
declare function firstTwo(pages: Observable<Visit[]>): Observable<Visit[]>;

expectTypeOf(flow([{ id: 1 }])).toEqualTypeOf<Flow<{ id: number }>>();
expectTypeOf(flow(pagesOfVisits())).toEqualTypeOf<Flow<Visit>>();
expectTypeOf(flow(Promise.resolve(of([1], [2])))).toEqualTypeOf<Flow<number>>();
expectTypeOf(flow(visits)).toEqualTypeOf<Flow<Visit>>();
expectTypeOf(flow(table)).toEqualTypeOf<Flow<Record<string, unknown>, RecordBatch>>();
// @ts-expect-error one row is not data
flow({ id: 1 });
// @ts-expect-error nor is a string
flow('rows');

expectTypeOf(visits.map(async (visit) => visit.id)).toEqualTypeOf<Flow<number>>();
expectTypeOf(visits.map((visit) => visit.page).filter((page) => page !== null)).toEqualTypeOf<Flow<string>>();

const untyped = files.pipe(readCsv());
expectTypeOf(untyped).toEqualTypeOf<Flow<Record<string, unknown>>>();
expectTypeOf(files.pipe(readCsv<Visit>()).parallelize()).toEqualTypeOf<Flow<Visit>>();
expectTypeOf(files.pipe(readArrow<Visit>()).chunk(5)).toEqualTypeOf<Flow<Visit, RecordBatch>>();
expectTypeOf(files.pipe(readArrow<Visit>()).filter((visit) => visit.id > 1)).toEqualTypeOf<Flow<Visit>>();
// @ts-expect-error visits are not files
visits.pipe(readCsv());
// @ts-expect-error files are not visits
files.pipe(ids);

expectTypeOf(visits.pipe(firstTwo, ids)).toEqualTypeOf<Flow<number>>();
const chained = files.pipe(
  readCsv<Visit>(),
  filter((page) => page.length > 0),
  bufferCount(3),
  map((pages) => pages.flat()),
  async function* (pages) {
    for await (const page of pages) yield page.map((visit) => ({ key: visit.id }));
  },
);
expectTypeOf(chained).toEqualTypeOf<Flow<{ key: number }>>();
const flattened = visits.pipe(
  take(2),
  mergeMap((page) => page),
  concatMap(async (visit) => visit.id),
);
expectTypeOf(flattened).toEqualTypeOf<Flow<number>>();
const counted = visits.pipe(reduce((total, page) => ({ rows: total.rows + page.length }), { rows: 0 }));
expectTypeOf(counted).toEqualTypeOf<Flow<{ rows: number }>>();

export const inferredFromUse = (): Flow<Visit> => files.pipe(readCsv<Visit>());
export const widened: Flow<{ id: number }> = visits;
export const anyFlow: Flow = visits;
