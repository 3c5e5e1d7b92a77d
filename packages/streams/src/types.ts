import type { RecordBatch } from 'apache-arrow';
import type { Observable } from 'rxjs';
import type { ReaderStep } from './reader.js';

/** An Arrow `Table` or `RecordBatch`, by shape, so that any copy of apache-arrow fits. */
export interface ArrowData {
  readonly numRows: number;
  readonly numCols: number;
  readonly schema: object;
}

/** What the types below need of a `Flow`. */
export interface FlowTypes<Row, Batch> {
  /** Never set: it carries the types. */
  readonly '~flow': { readonly row: Row; readonly page: Batch };
}

type ItemStream = Iterable<unknown> | AsyncIterable<unknown> | Pick<Observable<unknown>, 'forEach' | 'subscribe'>;

/** What a resource may return. Each item is a row, an array of rows, or an Arrow `Table` or `RecordBatch`. */
export type ResourceData = (ItemStream & object) | PromiseLike<ItemStream & object>;

type ItemOf<Data> =
  Data extends Observable<infer Item>
    ? Item
    : Data extends AsyncIterable<infer Item>
      ? Item
      : Data extends Iterable<infer Item>
        ? Item
        : never;
type RowOfItem<Item> = Item extends ArrowData
  ? Record<string, unknown>
  : Item extends readonly (infer Row)[]
    ? Row
    : Item;

type RowOfSettled<Data> =
  Data extends FlowTypes<infer Row, infer _Page>
    ? Row
    : Data extends ArrowData
      ? Record<string, unknown>
      : RowOfItem<ItemOf<Data>>;

/** The type of the rows in what a resource returns. */
export type RowOf<Data> = unknown extends Data ? unknown : RowOfSettled<Awaited<Data>>;

type PageOfItem<Item> = unknown extends Item
  ? Item[]
  : [Item] extends [never]
    ? never[]
    : OrArray<Exclude<Item, ArrowData>> | (Item extends ArrowData ? RecordBatch : never);
type OrArray<Item> = [Item] extends [never] ? never : RowOfItem<Item>[];
type PageOfSettled<Data> =
  Data extends FlowTypes<infer _Row, infer Page>
    ? Page
    : Data extends ArrowData
      ? RecordBatch
      : PageOfItem<ItemOf<Data>>;

/** The type of the pages in what a resource returns: arrays of rows, or Arrow batches. */
export type PageOf<Data> = unknown extends Data ? unknown[] : PageOfSettled<Awaited<Data>>;

/** What a step of `.pipe()` can give. */
export type StepOutput = Observable<unknown> | AsyncIterable<unknown>;

/**
 * A reader, an RxJS operator or an async generator function, that follows `Upstream` and gives `Output`. An operator
 * gets the items of the operator before it as they are; every other step gets pages.
 */
export type PipeStep<Upstream, Output> =
  | ((
      pages: Observable<Upstream extends Observable<infer Item> ? Item : PageOf<Upstream>> &
        AsyncIterable<PageOf<Upstream>>,
    ) => Output)
  | ReaderStep<RowOf<Upstream>, Output>;
