import type { RecordBatch } from 'apache-arrow';
import type { Observable } from 'rxjs';
import type { Flow } from './flow.js';
import type { ReaderStep } from './reader.js';

/** An Arrow `Table` or `RecordBatch`, by shape, so that any copy of apache-arrow fits. */
export interface ArrowData {
  readonly numRows: number;
  readonly numCols: number;
  readonly schema: object;
}

type Items = Iterable<unknown> | AsyncIterable<unknown> | Pick<Observable<unknown>, 'forEach' | 'subscribe'>;

/** What a resource may return. Each item is a row, an array of rows, or an Arrow `Table` or `RecordBatch`. */
export type ResourceData = (Items & object) | PromiseLike<Items & object>;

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
  Data extends Flow<infer Row, infer _Page>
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
  Data extends Flow<infer _Row, infer Page> ? Page : Data extends ArrowData ? RecordBatch : PageOfItem<ItemOf<Data>>;

/** The type of its pages: arrays of rows, or Arrow batches. */
export type PageOf<Data> = unknown extends Data ? unknown[] : PageOfSettled<Awaited<Data>>;

/** What a step of `.pipe()` can give. */
export type StepOutput = Observable<unknown> | AsyncIterable<unknown>;

/**
 * A reader, an RxJS operator or an async generator function, that follows `Above` and gives `Output`. An operator
 * gets the items of the operator before it as they are; every other step gets pages.
 */
export type Step<Above, Output> =
  | ((
      pages: Observable<Above extends Observable<infer Item> ? Item : PageOf<Above>> & AsyncIterable<PageOf<Above>>,
    ) => Output)
  | ReaderStep<RowOf<Above>, Output>;

/** The `Flow` of some data, or of a step's output. */
export type FlowOf<Data> = Flow<RowOf<Data>, PageOf<Data>>;
