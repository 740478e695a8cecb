package collective_test

import (
	"context"
	"fmt"
	"log"

	"golang.org/x/sync/errgroup"

	"gpuctl/gpu/collective"
	"gpuctl/gpu/tensor"
	"gpuctl/plans/algorithms"
)

func ExampleExecutor_Execute() {
	ring, _ := algorithms.Find("allreduce/ring")
	plan, err := ring.Plan(algorithms.Options{Ranks: 2}) // or plans.Load("allreduce.json")
	if err != nil {
		log.Fatal(err)
	}
	executor, err := collective.Open(collective.Options{Backend: collective.Host})
	if err != nil {
		log.Fatal(err)
	}

	data := [][]float32{{1, 2, 3, 4, 5, 6, 7, 8}, {10, 20, 30, 40, 50, 60, 70, 80}}
	var ranks errgroup.Group
	for rank := range data {
		ranks.Go(func() error {
			buffer := collective.HostBuffer(data[rank])
			return executor.Execute(context.Background(), rank, collective.Call{Plan: plan, Send: buffer, Recv: buffer, DType: tensor.Float32})
		})
	}
	fmt.Println(ranks.Wait(), executor.Close())
	fmt.Println(data[1])
	// Output:
	// <nil> <nil>
	// [11 22 33 44 55 66 77 88]
}
