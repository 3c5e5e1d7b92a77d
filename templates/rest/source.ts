import { resource, restClient, source, transformer, type Flow, type ResourceContext, type RestClient } from 'millrace';

export interface Order {
  id: number;
  updatedAt: string;
  total: number;
  customer: { city: string };
}

export interface Shipment {
  id: number;
  orderId: number;
  carrier: string;
}

@source({ name: 'shop' })
export class Shop {
  private readonly api: RestClient;

  constructor(baseUrl: string, token: string) {
    this.api = restClient({
      baseUrl,
      auth: { type: 'bearer', token },
      rateLimit: { requests: 20, per: '1s' },
      paginator: { type: 'cursor', path: 'nextCursor', param: 'cursor' },
    });
  }

  /** `startValue` is the latest `updatedAt` that has loaded. On the first run it is undefined, and `since` is left out. */
  @resource({ writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'updatedAt' } })
  orders({ incremental }: ResourceContext<string | undefined>): Flow<Order> {
    return this.api.paginate<Order>('/orders', { params: { since: incremental.startValue }, select: 'data' });
  }

  /** Called for each order, four at a time. A changed order's shipments take the place of its old ones. */
  @transformer({ from: 'orders', concurrency: 4 })
  shipments(order: Order): Flow<Shipment> {
    return this.api.paginate<Shipment>('/orders/{id}/shipments', { pathParams: { id: order.id }, select: 'data' });
  }
}
