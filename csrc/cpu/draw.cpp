// Draws a range of episodes.
#include "cpu/drawer.h"

FASTFS_ISA_BEGIN

void draw_forward(Array rows, Array bounds, Draw draw, Array classes, Array support, Array query,
                  int threads) {
  Drawer::check(rows, bounds, draw);
  const int64_t count = classes.size[0];
  classes.required().expect_dense<int64_t>("classes", {count, draw.way});
  support.required().expect_dense<int64_t>("support", {count, draw.way * draw.shot});
  query.required().expect_dense<int64_t>("query", {count, draw.way * draw.query});
  prefer_huge_pages(support), prefer_huge_pages(query);
  WorkQueue queue(count, Drawer::cost(draw), threads);
  queue.run([&] {
    Drawer drawer(rows, bounds, draw);
    for (int64_t i, end; queue.take(i, end);) {
      for (; i < end; ++i) {
        drawer.draw(i, classes.at<int64_t>(i), support.at<int64_t>(i), query.at<int64_t>(i));
      }
    }
  });
}

FASTFS_ISA_END
