package verify_test

import (
	"fmt"
	"log"

	"gpuctl/plans/builder"
	"gpuctl/plans/verify"
)

// This allgather writes to its peer without hearing from it first.
func ExamplePlan() {
	b := builder.New(builder.Shape{Name: "hasty", Collective: "allgather", Ranks: 2, InPlace: true, InputChunks: 1, OutputChunks: 2})
	for rank := range 2 {
		block, peer := b.Block(rank), 1-rank
		block.Send(builder.Transfer{To: builder.Output(peer, rank), From: builder.Input(rank, 0)})
		block.Wait(peer)
	}
	plan, err := b.Plan()
	if err != nil {
		log.Fatal(err)
	}
	result := verify.Plan(plan)
	fmt.Println(result.Verdict)
	// Output: race
}
