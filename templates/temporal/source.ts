import { filesystem, readCsv, resource, source } from 'millrace';

@source({ name: 'shop' })
export class Shop {
  constructor(private readonly bucketUrl: string) {}

  /** Each page of files is a shard, which any worker may read. With many small files, leave `filesPerPage` at its default of 100. */
  @resource({ writeDisposition: 'merge', primaryKey: 'order_id', columns: { total: { type: 'double' } } })
  orders() {
    return filesystem({ bucketUrl: this.bucketUrl, fileGlob: 'orders/*.csv', filesPerPage: 1, incremental: true })
      .pipe(readCsv())
      .parallelize();
  }
}
