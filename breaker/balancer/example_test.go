package balancer_test

import (
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/spillway/spillway/breaker/balancer"
	"github.com/spillway/spillway/interceptor"
)

func Example() {
	const mine = `{"methodConfig": [{"name": [{}], "timeout": "2s"}]}`
	serviceConfig, err := balancer.ServiceConfig(mine, balancer.Config{})
	if err != nil {
		log.Fatal(err)
	}
	client, err := interceptor.NewClient(interceptor.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient("dns:///localhost:50051", client.DialOptions(
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultServiceConfig(serviceConfig),
	)...)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	fmt.Println(serviceConfig)
	// Output: {"loadBalancingConfig":[{"spillway":{}}],"methodConfig":[{"name":[{}],"timeout":"2s"}]}
}
