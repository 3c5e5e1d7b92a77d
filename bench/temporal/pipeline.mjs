// Files of order ids, and an API that is slow to tell each order's shipments.
import { defineResource, defineSource, filesystem, postgres, readJsonl } from 'millrace';
import { distributedPipeline } from 'millrace/temporal';

export function shipping({ api, bucketUrl, credentials, url, address, dataset }) {
  const orders = defineResource({ name: 'orders' }, () =>
    filesystem({ bucketUrl: `${bucketUrl}/orders`, credentials, filesPerPage: 1 }).pipe(readJsonl()),
  );
  const shipments = defineResource({ name: 'shipments', from: 'orders', concurrency: 4 }, async ({ id }, { signal }) =>
    (await fetch(`${api}/${id}`, { signal })).json(),
  );
  return distributedPipeline({
    name: 'shipping',
    destination: postgres(url),
    dataset,
    source: defineSource({ name: 'shop' }, [orders, shipments]),
    stagingUrl: `${bucketUrl}/staging`,
    stagingCredentials: credentials,
    temporal: { address },
  });
}

export default process.env.BENCH_SETUP && shipping(JSON.parse(process.env.BENCH_SETUP));
