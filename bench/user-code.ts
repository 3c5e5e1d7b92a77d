// The workloads in which the user's own code sees the rows, as decorated classes. `run.mjs` compiles this file.
import { filesystem, readCsv, readJsonl, readParquet, resource, source, transformer } from 'millrace';

interface Event {
  id: number;
  email: string;
  amount: number;
  quantity: number;
  status: string;
}

interface Order {
  id: number;
  status: string;
  lineItems: { sku: string }[];
}

abstract class FileSource {
  constructor(private readonly bucketUrl: string) {}

  protected files(fileGlob: string): ReturnType<typeof filesystem> {
    return filesystem({ bucketUrl: this.bucketUrl, fileGlob });
  }
}

@source({ name: 'mapped' })
class Mapped extends FileSource {
  @resource()
  events() {
    return this.files('csv/*.csv')
      .pipe(readCsv<Event>())
      .map((event) => ({ ...event, email: event.email.toUpperCase(), total: event.amount * event.quantity }))
      .parallelize();
  }
}

@source({ name: 'mapped' })
class MappedNested extends FileSource {
  @resource()
  orders() {
    return this.files('nested/*.jsonl')
      .pipe(readJsonl<Order>())
      .map((order) => ({ ...order, lines: order.lineItems.length }));
  }
}

@source({ name: 'filtered' })
class Filtered extends FileSource {
  @resource()
  events() {
    return this.files('parquet/*.parquet')
      .pipe(readParquet<Event>())
      .filter((event) => event.status !== 'returned');
  }
}

@source({ name: 'filtered' })
class FilteredWide extends FileSource {
  @resource()
  events() {
    return this.files('wide/*.parquet')
      .pipe(readParquet<{ field2: number }>())
      .filter((event) => event.field2 < 50_000);
  }
}

@source({ name: 'transformer' })
class Transformed extends FileSource {
  @resource()
  orders() {
    return this.files('nested/*.jsonl').pipe(readJsonl<Order>());
  }

  @transformer({ from: 'orders' })
  async *summaries(order: Order) {
    yield { id: order.id, lines: order.lineItems.length };
  }
}

@source({ name: 'transformer' })
class TransformedFlat extends FileSource {
  @resource()
  events() {
    return this.files('csv/*.csv').pipe(readCsv<Event>());
  }

  @transformer({ from: 'events' })
  *refunds(event: Event) {
    if (event.status === 'returned') yield { id: event.id, amount: event.amount };
  }
}

export const SOURCES = {
  mapped: Mapped,
  'mapped-nested': MappedNested,
  filtered: Filtered,
  'filtered-wide': FilteredWide,
  transformer: Transformed,
  'transformer-flat': TransformedFlat,
};
